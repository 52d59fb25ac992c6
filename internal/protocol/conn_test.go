package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"lull.dev/lull/test/fakeclock"
)

var testKey = []byte("the workload's key")

// tape is a connection that plays back some bytes, and records what is written.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)       { return t.in.Read(p) }
func (t *tape) Write(p []byte) (int, error)      { return t.out.Write(p) }
func (t *tape) Close() error                     { return nil }
func (t *tape) SetReadDeadline(time.Time) error  { return nil }
func (t *tape) SetWriteDeadline(time.Time) error { return nil }

func playing(frames ...[]byte) *Conn {
	return NewConn(&tape{in: bytes.NewReader(bytes.Join(frames, nil))})
}

func frame(payload string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, Version<<24|uint32(len(payload))), payload...)
}

// signed returns the frames as the given role would sign them, after the empty one that ends the handshake.
func signed(key []byte, role, callerNonce string, payloads ...string) [][]byte {
	s := newSigner(key, role, []byte(callerNonce), []byte("callee's nonce"))
	var frames [][]byte
	for _, payload := range append([]string{"{}"}, payloads...) {
		f := frame(payload)
		frames = append(frames, append(f, s.tag(f)...))
	}
	return frames
}

func TestOnlyTheNextFrameOfThisConnectionIsAccepted(t *testing.T) {
	const first, second = `{"urgent":true}`, `{"recheck":true}`
	good := signed(testKey, "caller", "nonce", first, second)
	altered := bytes.Replace(good[1], []byte("true"), []byte("null"), 1)
	for _, row := range []struct {
		name     string
		frames   [][]byte
		accepted int
		want     error
	}{
		{"in order", good, 3, io.EOF},
		{"repeated", [][]byte{good[0], good[1], good[1]}, 2, ErrSignature},
		{"one dropped", [][]byte{good[0], good[2]}, 1, ErrSignature},
		{"altered", [][]byte{good[0], altered}, 1, ErrSignature},
		{"from another connection", signed(testKey, "caller", "other", first), 0, ErrSignature},
		{"reflected", signed(testKey, "callee", "nonce", first), 0, ErrSignature},
		{"for another workload", signed([]byte("another key"), "caller", "nonce", first), 0, ErrSignature},
		{"large before the key is shown", [][]byte{frame(strings.Repeat(" ", MaxHelloFrame+1))}, 0, ErrTooLarge},
		{"large after it", signed(testKey, "caller", "nonce", strings.Repeat(" ", MaxHelloFrame)+"{}"), 2, io.EOF},
		{"too large, by its header alone", [][]byte{good[0], {Version, 0xff, 0xff, 0xff}}, 1, ErrTooLarge},
		{"HTTP", [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n")}, 0, ErrVersion},
	} {
		t.Run(row.name, func(t *testing.T) {
			conn, accepted := playing(row.frames...), 0
			err := conn.sign(testKey, []byte("nonce"), []byte("callee's nonce"), "callee", "caller", 0)
			for ; err == nil; accepted++ {
				_, err = conn.Receive(0)
			}
			if accepted != row.accepted || !errors.Is(err, row.want) {
				t.Errorf("accepted %d frames and then %v, want %d and %v", accepted, err, row.accepted, row.want)
			}
		})
	}
}

// The text is what the first release sends, with fields that a later one might add.
func TestFramesOfOtherReleasesAreRead(t *testing.T) {
	message, err := playing(frame(`{"report":[{"pod":"u","boot":18446744073709551615,"seq":2,"quiet":1000000000,` +
		`"age":5,"colour":"red"}],"future":{"a":[1]}}`)).Receive(0)
	want := Sample{Pod: "u", Boot: math.MaxUint64, Seq: 2, Quiet: time.Second}
	if err != nil || len(message.Report) != 1 || message.Report[0].Sample != want || message.Report[0].Age != 5 {
		t.Errorf("got %+v, %v", message, err)
	}
}

func TestHandshake(t *testing.T) {
	for _, row := range []struct {
		name    string
		key     []byte
		welcome Welcome
		works   bool
	}{
		{"shared key", testKey, Welcome{}, true},
		{"key from the welcome", nil, Welcome{Key: testKey}, true},
		{"no key at all", nil, Welcome{}, false},
		{"a welcome cannot replace the shared key", []byte("another"), Welcome{Key: testKey}, false},
	} {
		t.Run(row.name, func(t *testing.T) {
			near, far := net.Pipe()
			caller, callee := NewConn(near), NewConn(far)
			defer caller.Close()
			accepted := make(chan error)
			go func() {
				hello, err := callee.AwaitHello(0)
				accepted <- errors.Join(err, callee.Accept(hello, row.welcome, testKey, 0))
			}()
			_, err := caller.Greet(Hello{}, row.key, 0)
			if theirs := <-accepted; (err == nil) != row.works || (theirs == nil) != row.works {
				t.Errorf("caller: %v; callee: %v", err, theirs)
			}
		})
	}
}

func TestPostNeverWaitsForAPeerThatDoesNotRead(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		conn, start := NewConn(near), time.Now()
		conn.Backlog = 1000
		for range 1000 {
			conn.Post(Message{Urgent: true})
		}
		if _, err := conn.Receive(0); !errors.Is(err, ErrBacklog) || time.Since(start) != 0 {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestDelayShowsAStallButNotDrift(t *testing.T) {
	var g delayGauge
	var ours, theirs time.Duration
	for range 100_000 { // a day of frames from a clock that is 500 ppm slow
		ours, theirs = ours+time.Second, theirs+time.Second-500*time.Microsecond
		if delay := g.observe(ours, theirs); delay != 0 {
			t.Fatalf("drift read as a delay of %v", delay)
		}
	}
	if delay := g.observe(ours+9*time.Second, theirs+time.Second); delay < 7900*time.Millisecond || delay > 8*time.Second {
		t.Errorf("a stall of 8 s read as %v", delay)
	}
}

func TestTheLargestReportFits(t *testing.T) {
	text := strings.Repeat("\x00", 10_000) // each byte takes six in JSON
	sample := Sample{Pod: text, Fault: text, RPS: math.Inf(1), Peer: &Peer{Addr: netip.IPv6LinkLocalAllNodes(), Path: text, Agent: text}}
	long := netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")
	sample.Calls = new(slices.Repeat([]Call{{long, true}}, 100))
	sample.Others = new(slices.Repeat([]Caller{{Peer{Addr: long, Port: 65535, Outbound: true, Every: math.MinInt64, Path: text,
		Agent: text}, maxDuration}}, 100))
	peer := netip.AddrPortFrom(long.WithZone(text), 65535)
	sample.Outbound = &Outbound{Working: true, Busiest: peer, Lasting: slices.Repeat([]netip.AddrPort{peer}, 100), WatchesAPI: true}
	sample.Volumes = &Inspection{Order: math.MaxUint64, Found: map[uint32]Content{}}
	for i := range uint32(100) {
		sample.Volumes.Found[math.MaxUint32-i] = 255
	}
	sample.Volumes = &Inspection{Order: math.MaxUint64, Found: map[uint32]Content{}}
	for i := range uint32(100) {
		sample.Volumes.Found[math.MaxUint32-i] = 255
	}
	var message Message
	for range ReportEntries {
		message.Report = append(message.Report, Entry{Sample: sample.Bounded()})
	}
	near, far := net.Pipe()
	sender := NewConn(near)
	defer sender.Close()
	sender.Post(message)
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(far, header); err != nil {
		t.Fatal(err)
	}
	if size := binary.BigEndian.Uint32(header) & 0xffffff; size > MaxReportFrame {
		t.Errorf("%d bytes", size)
	}
}

func TestAnImpossibleLoadIsAFault(t *testing.T) {
	for _, load := range []float64{-1, math.NaN()} {
		if got := (Sample{Concurrency: load}).Bounded(); got.Fault == "" || got.Concurrency != 0 {
			t.Errorf("%v became %+v", load, got)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(frame(`{"hello":{"nonce":"AAAAAAAAAAAAAAAAAAAAAA==","addrs":["::1"]}}`))
	f.Add(append(frame(`{"report":[{"pod":"u","age":-9223372036854775808,"rps":1e308,"peer":{"addr":"fe80::1%x"}}],"clock":-1}`),
		frame("null")...))
	f.Add([]byte{Version, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		if playing(input).sign(testKey, nil, nil, "callee", "caller", 0) == nil {
			t.Fatal("bytes made without the key passed for signed")
		}
		for conn, now := playing(input), time.Now(); ; {
			message, err := conn.Receive(0)
			if err != nil {
				return
			}
			for _, entry := range message.Report {
				sample := entry.Bounded()
				if entry.Taken(now, message.Delay).After(now) || sample.Quiet < 0 || len(sample.Fault) > maxText ||
					!(sample.RPS <= maxLoad) {
					t.Fatalf("out of bounds: %+v in %+v", sample, message)
				}
			}
		}
	})
}
