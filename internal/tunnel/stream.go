package tunnel

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// linger is how long a closed stream waits for a slow peer to read it and close too.
	linger = 10 * time.Minute
	// resetDelay lets a peer that is still writing read our answer first. An
	// HTTP client reports whichever it meets first, the answer or the failed write.
	resetDelay = 500 * time.Millisecond
)

// stream closes as TCP does: the peer reads all that was written, and its own
// further writes fail. A bare yamux stream would leave those blocked for ever.
type stream struct {
	*yamux.Stream
	meter *meter
	// reading is held through each Read, so that Close can take over from it.
	reading sync.Mutex
	mu      sync.Mutex
	closed  bool
}

func (s *stream) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.isClosed() {
		return 0, net.ErrClosed
	}
	defer s.meter.read(s.StreamID())
	return s.Stream.Read(p)
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	return s.Stream.SetReadDeadline(t)
}

func (s *stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.meter.close(s.StreamID())
	_ = s.Stream.SetReadDeadline(time.Unix(1, 0))
	// It ends with the peer's close, the linger, or the tunnel.
	go func() {
		_ = s.CloseWrite()
		s.reading.Lock()
		_ = s.Stream.SetReadDeadline(time.Now().Add(linger))
		s.reading.Unlock()
		_, err := s.Stream.Read(make([]byte, 1))
		if err == nil {
			select {
			case <-time.After(resetDelay):
			case <-s.Session().CloseChan():
			}
		}
		if !errors.Is(err, io.EOF) {
			_ = s.Reset()
		}
	}()
	return nil
}
