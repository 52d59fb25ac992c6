package httpmeter

import "bytes"

var crlf = []byte("\r\n")

// closeField finds the line "Connection: close" in a request that may share a connection with other clients'.
// That is one whole GET with no body, written so plainly that no app could take it to end elsewhere. So nothing of it
// can be left over for the next client, and it can be repeated.
func closeField(request []byte) (from, to int, shareable bool) {
	line, rest, _ := bytes.Cut(request, crlf)
	if !bytes.HasPrefix(line, []byte("GET /")) || !bytes.HasSuffix(line, []byte(" HTTP/1.1")) || bytes.Count(line, []byte{' '}) != 2 || !printable(line) {
		return 0, 0, false
	}
	for !bytes.Equal(rest, crlf) {
		start, whole := len(request)-len(rest), false
		line, rest, whole = bytes.Cut(rest, crlf)
		name, value, isField := bytes.Cut(line, []byte{':'})
		if !whole || !isField || !plainName(name) || !printable(value) {
			return 0, 0, false
		}
		switch {
		case is(name, "connection"):
			if to > 0 || !is(bytes.TrimSpace(value), "close") {
				return 0, 0, false
			}
			from, to = start, len(request)-len(rest)
		case is(name, "content-length"), is(name, "transfer-encoding"), is(name, "upgrade"), is(name, "expect"),
			is(name, "authorization") && bindsConnection(value):
			return 0, 0, false
		}
	}
	return from, to, to > 0
}

func printable(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return true
}

// plainName leaves out the underscore, which some servers read as a dash.
func plainName(name []byte) bool {
	for _, c := range name {
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return len(name) > 0
}

// sayClose appends the start of a response to out, with "Connection: close" in place of what the app says of its own
// connection. Only whole lines are looked at, and an interim response is left alone.
func sayClose(out, response []byte) []byte {
	line, rest, whole := bytes.Cut(response, crlf)
	var status head
	if !whole || status.statusLine(line) == notHTTP || status.status < 200 {
		return append(out, response...)
	}
	out = append(append(out, line...), "\r\nConnection: close\r\n"...)
	for {
		line, after, whole := bytes.Cut(rest, crlf)
		if !whole || len(line) == 0 {
			return append(out, rest...)
		}
		if name, _, _ := bytes.Cut(line, []byte{':'}); !is(name, "connection") && !is(name, "keep-alive") {
			out = append(out, rest[:len(rest)-len(after)]...)
		}
		rest = after
	}
}
