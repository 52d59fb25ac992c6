package activator

import (
	"bufio"
	"bytes"
	"net/http"
	"testing"
)

const get = "GET /a?b HTTP/1.1\r\nHost: shop\r\nUser-Agent: curl/8\r\n"

func TestParseHead(t *testing.T) {
	for text, want := range map[string]struct {
		result sniffed
		plain  bool
	}{
		get + "\r\n":                                           {complete, true},
		get + "Content-Length: 3\r\n\r\nabc":                   {complete, true},
		get + "Transfer-Encoding: chunked\r\n\r\n":             {complete, false},
		get + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n": {complete, false},
		get + "Upgrade: websocket\r\n\r\n":                     {complete, false},
		get + "Authorization: NTLM abc\r\n\r\n":                {complete, false},
		get + "Folded: a\r\n b\r\n\r\n":                        {complete, false},
		"GET / HTTP/1.0\r\n\r\n":                               {complete, false},
		get:                                                    {result: partial},
		"GE":                                                   {result: partial},
		"GET key\r\n":                                          {result: notHTTP},
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                     {result: notHTTP},
		"\x16\x03\x01":                                         {result: notHTTP},
	} {
		if h, result := parseHead([]byte(text)); result != want.result || h.plain != want.plain {
			t.Errorf("%q gives %d, %+v", text, result, h)
		}
	}
}

// Where the activator follows a request and net/http accepts it, they must agree on where it ends.
func FuzzParseHead(f *testing.F) {
	for _, seed := range []string{get + "\r\n", get + "Content-Length: 3\r\nConnection: keep-alive\r\n\r\nabc", get + "A\nB: c\r\n\r\n", "PUT / HTTP/1.1\r\n\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, result := parseHead(data)
		if result != complete {
			return
		}
		if _, earlier := parseHead(data[:h.size-1]); earlier != partial {
			t.Fatalf("one byte short, it reads as %d", earlier)
		}
		if !h.plain {
			return
		}
		for closing, head := range map[bool][]byte{false: data[:h.size], true: withClose(data[:h.size])} {
			reader := bufio.NewReaderSize(bytes.NewReader(head), len(head))
			request, err := http.ReadRequest(reader)
			if err == nil && (request.ContentLength != h.bodySize || request.Method != h.method || request.Close != closing || reader.Buffered() > 0) {
				t.Fatalf("%q: the activator reads %+v, and net/http %+v", head, h, request)
			}
		}
	})
}
