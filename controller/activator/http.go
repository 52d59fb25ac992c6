package activator

import (
	"bytes"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"lull.dev/lull/internal/healthcheck"
)

// head is what the activator needs of an HTTP/1 request. net/http's parser would consume what it reads,
// and cannot say whether bytes that are not a request yet could still become one.
type head struct {
	size                    int
	method, target          string
	agent, accept, fetching string
	// fromScraper says that it has a header that only scrapers send.
	fromScraper bool
	// bodySize is valid where plain is set: the request is HTTP/1.1, the next one follows its body, and
	// nothing ties the client to this connection.
	bodySize int64
	plain    bool
}

type sniffed uint8

const (
	notHTTP sniffed = iota
	partial
	complete
)

var (
	methods = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS "}
	crlf    = []byte("\r\n")
)

// parseHead reads the head at the start of data.
func parseHead(data []byte) (head, sniffed) {
	if !slices.ContainsFunc(methods, func(m string) bool { n := min(len(m), len(data)); return m[:n] == string(data[:n]) }) {
		return head{}, notHTTP
	}
	first, _, whole := bytes.Cut(data, []byte("\n"))
	if !whole {
		return head{}, partial
	}
	words := strings.Split(string(first), " ")
	if len(words) != 3 || words[2] != "HTTP/1.1\r" && words[2] != "HTTP/1.0\r" {
		return head{}, notHTTP
	}
	end := bytes.Index(data, []byte("\r\n\r\n"))
	if end < 0 {
		return head{}, partial
	}
	h := head{size: end + 4, method: words[0], target: words[1], plain: words[2] == "HTTP/1.1\r"}
	sized := false
	for line := range bytes.SplitSeq(data[len(first)+1:end+2], crlf) {
		if len(line) == 0 {
			continue
		}
		name, value, found := strings.Cut(string(line), ":")
		h.plain = h.plain && found && !strings.ContainsAny(name, " \t") && !bytes.ContainsAny(line, "\r\n")
		h.fromScraper = h.fromScraper || healthcheck.MarksScrape(name, value)
		switch value = strings.TrimSpace(value); strings.ToLower(name) {
		case "user-agent":
			h.agent = value
		case "accept":
			h.accept = value
		case "sec-fetch-mode":
			h.fetching = value
		case "content-length":
			size, err := strconv.ParseUint(value, 10, 62)
			h.bodySize, h.plain, sized = int64(size), h.plain && err == nil && !sized, true
		case "connection":
			h.plain = h.plain && strings.EqualFold(value, "keep-alive")
		case "authorization":
			scheme, _, _ := strings.Cut(strings.ToLower(value), " ")
			h.plain = h.plain && scheme != "ntlm" && scheme != "negotiate"
		case "transfer-encoding", "upgrade", "expect":
			h.plain = false
		}
	}
	return h, complete
}

// isScrape reports whether the request is certainly one for metrics.
func (h head) isScrape(onScrapePort bool) bool {
	return h.method == "GET" && (h.fromScraper || onScrapePort && h.target == "/metrics")
}

// fromBrowser reports whether a person is looking at the answer. Browsers send Sec-Fetch-Mode only to
// secure origins; elsewhere it takes both a browser's agent and its preference for HTML.
func (h head) fromBrowser() bool {
	return h.method == "GET" && strings.HasPrefix(h.accept, "text/html") && strings.HasPrefix(h.agent, "Mozilla/") &&
		(h.fetching == "" || h.fetching == "navigate")
}

// headPatience is how long the rest of a head may take once it has begun.
const headPatience = time.Second

// peekHead waits until the deadline for the client's first bytes, and then for the rest of a head. It gives
// an error only if nothing has arrived.
func peekHead(conn *net.TCPConn, deadline time.Time, arrived func()) (h head, isHTTP bool, err error) {
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	_ = conn.SetReadDeadline(deadline)
	result, began := notHTTP, false
	err = peek(conn, func(data []byte) bool {
		if h, result = parseHead(data); !began {
			began = true
			arrived()
			_ = conn.SetReadDeadline(time.Now().Add(headPatience))
		}
		return result != partial
	})
	if began {
		err = nil
	}
	return h, result == complete, err
}

// withClose rewrites a plain head to ask the app to close the connection after its answer.
func withClose(raw []byte) []byte {
	const name = "connection:"
	var out []byte
	for line := range bytes.SplitSeq(raw[:len(raw)-4], crlf) {
		if len(line) < len(name) || !strings.EqualFold(string(line[:len(name)]), name) {
			out = append(append(out, line...), crlf...)
		}
	}
	return append(out, "Connection: close\r\n\r\n"...)
}
