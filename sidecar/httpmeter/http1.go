package httpmeter

import (
	"bytes"
	"math"

	"lull.dev/lull/internal/healthcheck"
)

// maxLine is how much of a line is kept. The rest of a longer one passes unread.
const maxLine = 8 << 10

// head is what the meter needs from the head of an HTTP/1 message. Its slices are reused.
type head struct {
	method, target, agent []byte
	status                int
	// length is the Content-Length, or -1.
	length int64
	// encoded says that there is a Transfer-Encoding, and chunked that it ends with "chunked".
	encoded, chunked bool
	// last says that the connection ends after this exchange.
	last bool
	// bound says that the request authenticates the connection, not just itself.
	bound bool
	// scrape says that it has a header that only scrapers send.
	scrape bool
}

// event is what a scanner stops for.
type event uint8

const (
	needMore event = iota
	headDone
	messageDone
	// prefaceSeen is the first line of HTTP/2's preface.
	prefaceSeen
	notHTTP
)

type phase uint8

const (
	inStartLine phase = iota
	inHeaders
	inBody
	inChunkSize
	inChunk
	inChunkEnd
	inTrailers
)

// scanner follows one direction of an HTTP/1 connection, in whatever pieces it comes.
type scanner struct {
	responses bool
	phase     phase
	head      head
	// partial is the start of a line whose end has not come.
	partial []byte
	// remaining is what is left of the body or the chunk.
	remaining int64
}

// between reports whether the scanner is between two messages.
func (s *scanner) between() bool { return s.phase == inStartLine && len(s.partial) == 0 }

// skipBody says, after headDone, that the message has no body whatever its head says.
func (s *scanner) skipBody() { s.phase, s.remaining = inBody, 0 }

// next consumes data up to the next event, and returns the rest. Call it until it needs more.
func (s *scanner) next(data []byte) (event, []byte) {
	for {
		if s.phase == inBody || s.phase == inChunk {
			n := min(s.remaining, int64(len(data)))
			data, s.remaining = data[n:], s.remaining-n
			if s.remaining > 0 {
				return needMore, nil
			}
			if s.phase == inBody {
				s.phase = inStartLine
				return messageDone, data
			}
			s.phase = inChunkEnd
		}
		line, rest, whole := bytes.Cut(data, []byte{'\n'})
		line = line[:min(len(line), maxLine-len(s.partial))]
		if !whole || len(s.partial) > 0 {
			s.partial = append(s.partial, line...)
			line = s.partial
		}
		if !whole {
			// A binary protocol may never send a newline.
			if method, _, _ := bytes.Cut(line, []byte{' '}); s.phase == inStartLine && !s.responses && !isMethod(trimCR(method)) {
				return notHTTP, nil
			}
			return needMore, nil
		}
		s.partial, data = s.partial[:0], rest
		if e := s.line(trimCR(line), len(line) == maxLine); e != needMore {
			return e, data
		}
	}
}

func (s *scanner) line(line []byte, cut bool) event {
	switch s.phase {
	case inStartLine:
		if len(line) == 0 {
			return needMore
		}
		h := &s.head
		*h = head{method: h.method[:0], target: h.target[:0], agent: h.agent[:0], length: -1}
		s.phase = inHeaders
		if s.responses {
			return h.statusLine(line)
		}
		return h.requestLine(line, cut)
	case inHeaders:
		if len(line) > 0 {
			return s.head.field(line)
		}
		return s.startBody()
	case inChunkSize:
		digits, _, _ := bytes.Cut(line, []byte{';'})
		size, ok := number(bytes.TrimSpace(digits), 16)
		if !ok {
			return notHTTP
		}
		if s.phase, s.remaining = inChunk, size; size == 0 {
			s.phase = inTrailers
		}
	case inChunkEnd:
		if s.phase = inChunkSize; len(line) > 0 {
			return notHTTP
		}
	default:
		if len(line) == 0 {
			s.phase = inStartLine
			return messageDone
		}
	}
	return needMore
}

// startBody applies RFC 9112, section 6.3.
func (s *scanner) startBody() event {
	h := &s.head
	switch s.phase = inBody; {
	case h.chunked:
		s.phase = inChunkSize
	case h.encoded && !s.responses:
		return notHTTP
	case s.responses && (h.encoded || h.length < 0):
		s.remaining = math.MaxInt64 // until the connection ends
	default:
		s.remaining = max(h.length, 0)
	}
	return headDone
}

func (h *head) requestLine(line []byte, cut bool) event {
	if string(line) == "PRI * HTTP/2.0" {
		return prefaceSeen
	}
	method, rest, _ := bytes.Cut(line, []byte{' '})
	target, version, _ := bytes.Cut(rest, []byte{' '})
	if len(method) == 0 || !isMethod(method) || !cut && string(version) != "HTTP/1.1" && string(version) != "HTTP/1.0" {
		return notHTTP
	}
	h.method, h.target = append(h.method, method...), append(h.target, target...)
	h.last = string(version) == "HTTP/1.0"
	return needMore
}

func (h *head) statusLine(line []byte) event {
	const codeAt = len("HTTP/1.1 ")
	if len(line) < codeAt+3 || !bytes.HasPrefix(line, []byte("HTTP/1.")) {
		return notHTTP
	}
	status, ok := number(line[codeAt:codeAt+3], 10)
	if !ok {
		return notHTTP
	}
	h.status, h.last = int(status), line[codeAt-2] == '0'
	return needMore
}

func (h *head) field(line []byte) event {
	name, value, _ := bytes.Cut(line, []byte{':'})
	switch {
	case is(name, "content-length"):
		length, ok := number(bytes.TrimSpace(value), 10)
		if !ok || h.length >= 0 && h.length != length {
			return notHTTP
		}
		h.length = length
	case is(name, "transfer-encoding"):
		h.encoded, h.chunked = true, is(bytes.TrimSpace(value[bytes.LastIndexByte(value, ',')+1:]), "chunked")
	case is(name, "connection"):
		for option := range bytes.SplitSeq(value, []byte{','}) {
			h.last = h.last || is(bytes.TrimSpace(option), "close")
		}
	case is(name, "user-agent"):
		h.agent = append(h.agent[:0], bytes.TrimSpace(value)...)
	case is(name, "authorization"):
		h.bound = bindsConnection(value)
	case is(name, "accept"), is(name, healthcheck.ScrapeHeader):
		h.scrape = h.scrape || healthcheck.MarksScrape(string(name), string(value))
	}
	return needMore
}

func bindsConnection(authorization []byte) bool {
	scheme, _, _ := bytes.Cut(bytes.TrimSpace(authorization), []byte{' '})
	return is(scheme, "ntlm") || is(scheme, "negotiate")
}

func is(text []byte, word string) bool {
	return len(text) == len(word) && bytes.EqualFold(text, []byte(word))
}

func trimCR(line []byte) []byte { return bytes.TrimSuffix(line, []byte{'\r'}) }

// isMethod accepts the methods in use, which is fewer than the grammar does, and any start of one.
func isMethod(text []byte) bool {
	for _, c := range text {
		if (c < 'A' || c > 'Z') && c != '-' && c != '_' {
			return false
		}
	}
	return len(text) <= 32
}

// number reads digits alone: no sign, no space, and too few to overflow.
func number(digits []byte, base int64) (value int64, ok bool) {
	for _, c := range digits {
		digit := base
		if lower := c | 0x20; '0' <= c && c <= '9' {
			digit = int64(c - '0')
		} else if 'a' <= lower && lower <= 'f' {
			digit = int64(lower-'a') + 10
		}
		if digit >= base || value > math.MaxInt64/32 {
			return 0, false
		}
		value = value*base + digit
	}
	return value, len(digits) > 0
}
