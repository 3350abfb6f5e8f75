package manager

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/splice"
	"github.com/toolserver/toolserver/manager/session"
	"github.com/toolserver/toolserver/protocol"
)

const (
	// smallReply is what any reply may hold in memory. More takes one of its link's Large places.
	smallReply = 256 << 10
	copyBuffer = 256 << 10
)

// replyHeaders are all that a client learns from a node's headers, beside the content's type and name.
var replyHeaders = []string{protocol.HeaderCallID, "Retry-After", "Mcp-Protocol-Version", "Mcp-Session-Id"}

func misbehaved(format string, args ...any) error {
	return httpjson.Errorf(http.StatusBadGateway, "the node's reply was refused: "+format, args...)
}

// relay passes a node's reply on, as far as it is what the route should give.
func (x *exchange) relay(w http.ResponseWriter, resp *http.Response, link *session.Link) error {
	status := resp.StatusCode
	if status == http.StatusSwitchingProtocols && x.header.Get("Upgrade") != "" {
		return x.relayUpgrade(w, resp)
	}
	if status != http.StatusOK && status != http.StatusAccepted && (status < 400 || status > 599 || status == http.StatusUnauthorized) {
		return misbehaved("its status is %d", status)
	}
	header := w.Header()
	for _, name := range replyHeaders {
		if value := resp.Header.Get(name); value != "" {
			header.Set(name, value)
		}
	}
	header.Set("X-Content-Type-Options", "nosniff")
	body := &heldReader{reader: resp.Body, done: resp.Request.Context().Done(), places: link.Large}
	defer body.letGo()
	switch {
	case status == http.StatusOK && x.route.downloads:
		relayDownload(w, resp)
	case status == http.StatusOK && strings.HasPrefix(resp.Header.Get("Content-Type"), httpjson.EventStreamType):
		x.relayEvents(w, body)
	default:
		return x.relayWhole(w, resp, body)
	}
	return nil
}

func (x *exchange) relayWhole(w http.ResponseWriter, resp *http.Response, body io.Reader) error {
	content, err := io.ReadAll(io.LimitReader(body, protocol.MaxResultBytes+1))
	switch {
	case len(content) > protocol.MaxResultBytes:
		return misbehaved("it is past the limit of %d bytes", protocol.MaxResultBytes)
	case err != nil:
		return errBroken
	case x.route.path == executePath:
		if content, err = cleanResult(resp.StatusCode, content); err != nil {
			return misbehaved("%v", err)
		}
	case !strings.HasPrefix(resp.Header.Get("Content-Type"), "application/json"):
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(resp.StatusCode)
		_, _ = w.Write(content)
		return nil
	}
	x.noteOutcome(content)
	httpjson.WriteRaw(w, resp.StatusCode, content)
	return nil
}

func relayDownload(w http.ResponseWriter, resp *http.Response) {
	header := w.Header()
	_, named, _ := mime.ParseMediaType(resp.Header.Get("Content-Disposition"))
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": plainName(named["filename"])}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Content-Type", resp.Header.Get("Content-Type"))
	if resp.ContentLength >= 0 {
		header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	}
	w.WriteHeader(http.StatusOK)
	if _, err := io.CopyBuffer(w, resp.Body, make([]byte, copyBuffer)); err != nil {
		// A reply that merely ended would pass for a whole file.
		panic(http.ErrAbortHandler)
	}
}

func (x *exchange) relayEvents(w http.ResponseWriter, body *heldReader) {
	events := httpjson.StartEvents(w)
	_ = http.NewResponseController(w).Flush()
	for event, err := range httpjson.ReadEvents(body, protocol.MaxResultBytes+1024) {
		// A client takes a lone CR for a line's end, and could be given an event that we never saw.
		if err == nil && (strings.Contains(event.Name, "\r") || bytes.ContainsRune(event.Data, '\r')) {
			err = errors.New("a line break in an event")
		}
		if err == nil && x.route.path == executePath && strings.TrimSpace(event.Name) == protocol.EventResult {
			event.Data, x.action.Status, err = cleanResultEvent(event.Data)
		}
		x.noteOutcome(event.Data)
		if err != nil || events.SendRaw(event.Name, event.Data) != nil {
			panic(http.ErrAbortHandler)
		}
		body.letGo()
	}
}

// noteOutcome gives the audit log the status of a tool that failed within a
// 200, as on the bridge and MCP. In a tool's text these quotes would be escaped.
func (x *exchange) noteOutcome(reply []byte) {
	if x.route.named && bytes.Contains(reply, []byte(`"isError":true`)) {
		x.action.Status = http.StatusInternalServerError
	}
}

func cleanResultEvent(data []byte) (clean []byte, status int, err error) {
	var result protocol.ResultEvent
	if err = json.Unmarshal(data, &result); err == nil {
		result.Body, err = cleanResult(result.Status, result.Body)
	}
	if err == nil {
		clean, err = httpjson.Marshal(result)
	}
	return clean, result.Status, err
}

func (x *exchange) relayUpgrade(w http.ResponseWriter, resp *http.Response) error {
	node, ok := resp.Body.(io.ReadWriteCloser)
	if !ok {
		return misbehaved("it is no upgrade")
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	x.action.Status = http.StatusSwitchingProtocols
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {x.header.Get("Upgrade")}}
	if accept := resp.Header.Get("Sec-WebSocket-Accept"); accept != "" {
		header.Set("Sec-WebSocket-Accept", accept)
	}
	if chosen := chooseSubprotocol(x.client); chosen != "" {
		header.Set("Sec-WebSocket-Protocol", chosen)
	}
	fmt.Fprint(buffered, "HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	fmt.Fprint(buffered, "\r\n")
	_ = buffered.Flush()
	// A server's shutdown does not close a connection that it has handed over.
	defer context.AfterFunc(x.client.Context(), func() { _ = client.Close() })()
	splice.Join(splice.Hijacked{Conn: client, Reader: buffered.Reader}, node)
	return nil
}

// chooseSubprotocol answers a browser, which fails a socket when none of its
// offers is taken. The offer that carries its key is the last resort.
func chooseSubprotocol(r *http.Request) (chosen string) {
	for offer := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if chosen = strings.TrimSpace(offer); !strings.HasPrefix(chosen, auth.KeyProtocol) {
			break
		}
	}
	return chosen
}

// heldReader reads what will be held in memory. Past smallReply it waits for a
// place, so one node can make the manager hold only a few large replies.
type heldReader struct {
	reader io.Reader
	done   <-chan struct{}
	places chan struct{}
	held   int
	placed bool
}

func (h *heldReader) Read(p []byte) (int, error) {
	if h.held > smallReply && !h.placed {
		select {
		case h.places <- struct{}{}:
			h.placed = true
		case <-h.done:
			return 0, context.Canceled
		}
	}
	n, err := h.reader.Read(p)
	h.held += n
	return n, err
}

// letGo says that what was read is no longer held.
func (h *heldReader) letGo() {
	if h.placed {
		<-h.places
	}
	h.held, h.placed = 0, false
}
