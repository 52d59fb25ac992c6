package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"slices"
	"time"
)

// clockSkew is how far a verifier's clock may lag behind the issuer's.
const clockSkew = time.Hour

// credential is a certificate with its key and CA. It never changes.
type credential struct {
	cert, key, ca []byte // PEM
	pair          tls.Certificate
}

// parseCredential takes a certificate with no CA as its own.
func parseCredential(cert, key, ca []byte) (*credential, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	if len(blocks(ca)) == 0 {
		ca = cert
	}
	return &credential{cert: cert, key: key, ca: ca, pair: pair}, nil
}

func (c *credential) is(other *credential) bool {
	return c != nil && other != nil && c.pair.Leaf.Equal(other.pair.Leaf) && SameBundle(c.ca, other.ca)
}

// verify returns why a client that holds the bundle and dials the name would refuse c.
func (c *credential) verify(bundle []byte, name string, now time.Time) error {
	options := x509.VerifyOptions{DNSName: name, CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(bundle)
	options.Intermediates.AppendCertsFromPEM(c.cert)
	_, err := c.pair.Leaf.Verify(options)
	return err
}

func (c *credential) usable(name string, now time.Time) bool {
	return c != nil && c.verify(c.ca, name, now) == nil
}

// due reports whether less than a third of c's life is left. The lifetime caps that third, since
// backdating stretches a short life a long way.
func (c *credential) due(lifetime time.Duration, now time.Time) bool {
	leaf := c.pair.Leaf
	return leaf.NotAfter.Sub(now) <= min(leaf.NotAfter.Sub(leaf.NotBefore), lifetime)/3
}

// issue makes a CA that signs one certificate. Its key is then forgotten, so there is none to guard.
func issue(name string, lifetime time.Duration, now time.Time) (*credential, error) {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate the CA's key: %w", err)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate a key: %w", err)
	}
	ca := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Lull CA " + rand.Text()[:8]},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Lull"}, DNSNames: []string{name},
		NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	caDER, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	if err != nil {
		return nil, fmt.Errorf("sign the CA: %w", err)
	}
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	if err != nil {
		return nil, fmt.Errorf("sign the certificate of %s: %w", name, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode the key: %w", err)
	}
	return parseCredential(encode(certificateBlock, leafDER), encode("PRIVATE KEY", keyDER), encode(certificateBlock, caDER))
}

const certificateBlock = "CERTIFICATE"

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// blocks returns the distinct certificates in the bundles, as DER, sorted. Anything else is dropped,
// so that a key pasted into a CA's place is never published.
func blocks(bundles ...[]byte) [][]byte {
	var found [][]byte
	for _, bundle := range bundles {
		for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == certificateBlock {
				found = append(found, block.Bytes)
			}
		}
	}
	slices.SortFunc(found, bytes.Compare)
	return slices.CompactFunc(found, bytes.Equal)
}

// merge gives the same bytes for the same set of CAs, so a promotion alone rewrites no pod.
func merge(bundles ...[]byte) []byte {
	var merged []byte
	for _, der := range blocks(bundles...) {
		merged = append(merged, encode(certificateBlock, der)...)
	}
	return merged
}

// SameBundle reports whether two PEM bundles hold the same certificates.
func SameBundle(a, b []byte) bool { return slices.EqualFunc(blocks(a), blocks(b), bytes.Equal) }
