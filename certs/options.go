// Package certs keeps the serving certificate of one part of Lull, and replaces it without a failed handshake.
//
// The replicas of a part share one Secret. A new certificate, whether self-issued, issued by cert-manager
// or put there by hand, first waits in that Secret while its CA is published. It is served only once its
// audience trusts it, and the old CA stays in the bundle for a while after that.
package certs

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"
)

// Mode says who issues certificates.
type Mode string

// The modes.
const (
	Self        Mode = "self"
	CertManager Mode = "cert-manager"
)

// Options are the settings that the chart passes to both parts.
type Options struct {
	Mode Mode
	// Lifetime is that of a self-issued certificate. It is replaced after two thirds of it.
	Lifetime time.Duration
	// Overlap is how long a new CA must have been published before its certificate is served.
	Overlap time.Duration
}

// AddFlags binds the options to flags, and sets their defaults.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar((*string)(&o.Mode), "certs-mode", string(Self), "who issues serving certificates: self or cert-manager")
	flags.DurationVar(&o.Lifetime, "certs-lifetime", 365*24*time.Hour, "lifetime of a self-issued certificate")
	// A kubelet refreshes a pod's volumes at least every 90 s.
	flags.DurationVar(&o.Overlap, "certs-overlap", 2*time.Minute, "time between publishing a new CA and serving its certificate")
}

func (o Options) validate() error {
	if o.Mode != Self && o.Mode != CertManager {
		return fmt.Errorf("certificate mode %q: use %s or %s", o.Mode, Self, CertManager)
	}
	if o.Overlap <= 0 || o.Lifetime < 6*o.Overlap {
		return errors.New("the certificates' overlap must be positive, and their lifetime at least six times as long")
	}
	return nil
}

// Audience is whoever verifies a part's certificate.
type Audience interface {
	// Publish offers the bundle of all CAs in use. It is called again and again with the same bundle.
	Publish(ctx context.Context, bundle []byte) error
	// Bundles returns each distinct bundle that members of the audience hold now.
	Bundles(ctx context.Context) ([][]byte, error)
}
