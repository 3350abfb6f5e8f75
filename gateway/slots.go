package gateway

import (
	"context"
	"net/http"
	"time"
)

// slots bound the calls to one server, and the queue for them.
type slots struct {
	admitted, running chan struct{}
}

func newSlots(concurrent, waiting int) *slots {
	return &slots{admitted: make(chan struct{}, concurrent+waiting), running: make(chan struct{}, concurrent)}
}

// take waits its turn. Unless it fails, release must follow.
func (s *slots) take(ctx context.Context) error {
	select {
	case s.admitted <- struct{}{}:
	default:
		full := fail(http.StatusTooManyRequests, errGateway, "too many requests wait for this provider: try again, or raise max_concurrent_requests_per_provider or max_waiting_requests_per_provider")
		full.retryAfter = time.Second
		return full
	}
	select {
	case s.running <- struct{}{}:
		return nil
	case <-ctx.Done():
		<-s.admitted
		return ctx.Err()
	}
}

func (s *slots) release() {
	<-s.running
	<-s.admitted
}
