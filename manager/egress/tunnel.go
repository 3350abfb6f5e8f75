package egress

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// halfOpenTimeout is how long a tunnel may be silent once one side has ended.
// A sandbox that is gone looks like one that has only finished sending.
const halfOpenTimeout = time.Minute

// tunnel serves CONNECT.
func (h *handler) tunnel(w http.ResponseWriter, r *http.Request, way route, x *exchange) error {
	remote, err := h.proxy.open(r.Context(), way)
	if err != nil {
		return err
	}
	defer remote.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		splice(r.Context(), withBuffered(conn, buffered.Reader), remote, x)
	}
	return nil
}

// splice copies both ways until both have ended, one fails, or ctx ends.
func splice(ctx context.Context, sandbox, remote net.Conn, x *exchange) {
	abort := func() {
		// A stream's Close ends only its writing side.
		_ = sandbox.SetDeadline(time.Now())
		_ = remote.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	ended := make(chan struct{}, 2)
	var copies sync.WaitGroup
	defer copies.Wait()
	pump := func(to, from net.Conn, count *atomic.Int64) {
		buffer := buffers.Get()
		defer buffers.Put(buffer)
		if _, err := io.CopyBuffer(struct{ io.Writer }{to}, counted{from, count}, buffer); err != nil {
			abort()
		}
		_ = closeWrite(to)
		ended <- struct{}{}
	}
	copies.Go(func() { pump(remote, sandbox, &x.sent) })
	copies.Go(func() { pump(sandbox, remote, &x.received) })
	<-ended
	for {
		moved := x.sent.Load() + x.received.Load()
		select {
		case <-ended:
			return
		case <-time.After(halfOpenTimeout):
			if moved == x.sent.Load()+x.received.Load() {
				abort()
				return
			}
		}
	}
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// withBuffered puts back the bytes that reader took from conn and has not given out.
func withBuffered(conn net.Conn, reader *bufio.Reader) net.Conn {
	early, _ := reader.Peek(reader.Buffered())
	return bufferedConn{conn, io.MultiReader(bytes.NewReader(bytes.Clone(early)), conn)}
}

type bufferedConn struct {
	net.Conn
	reader io.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (c bufferedConn) CloseWrite() error          { return closeWrite(c.Conn) }

// counted adds up the bytes that are read.
type counted struct {
	io.ReadCloser
	count *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.count.Add(int64(n))
	return n, err
}

const bufferBytes = 128 << 10

var buffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
