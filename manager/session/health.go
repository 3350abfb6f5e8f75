package session

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/protocol"
)

const (
	checkTimeout = 10 * time.Second
	// maxFailedChecks in a row mean that a node is hung, and not just starved.
	maxFailedChecks = 3
)

func (s *Sessions) idleLimit() time.Duration {
	return protocol.Seconds(min(s.Settings.Node.IdleMinutes*60, 1e9)).Duration()
}

func (s *Sessions) checkInterval() time.Duration {
	interval := s.Settings.Node.HealthInterval.Duration()
	if idle := s.idleLimit(); idle > 0 {
		interval = min(interval, max(idle/4, 50*time.Millisecond))
	}
	return interval
}

func (s *Sessions) allLinks() []*Link {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.links))
}

// checkOften asks each linked node how it is. A node that does not answer holds up no other.
func (s *Sessions) checkOften(ctx context.Context) {
	for sleep(ctx, s.checkInterval()) {
		for _, link := range s.allLinks() {
			if link.checking.CompareAndSwap(false, true) {
				s.spawn(func() {
					defer link.checking.Store(false)
					if err := s.check(s.life, link); err != nil && s.life.Err() == nil {
						slog.Warn("closing a session", "sandbox", link.Record().ID, "error", err)
					}
				})
			}
		}
	}
}

func (s *Sessions) check(ctx context.Context, link *Link) error {
	record := link.Record()
	var question protocol.Check
	// The time in the pool does not count, and no session could resume while the store is down.
	if record.State == Live && time.Since(record.StartedAt) >= s.idleLimit() && !s.storeDown.Load() {
		question.StopIfIdle = protocol.Seconds(s.idleLimit().Seconds())
	}
	health, err := link.health(ctx, question)
	switch {
	case err == nil && health.Stopping && record.State == Live:
		return s.Retire(ctx, link)
	case err == nil || link.tunnel.IsClosed() || !s.Settings.Node.HealthCheck:
		link.failures = 0
		return nil
	}
	if link.failures++; link.failures < maxFailedChecks {
		return nil
	}
	if status, err := s.Runtime.Inspect(ctx, record.ID); err == nil && status.Paused {
		link.failures = 0
		return nil
	}
	slog.Warn("a node does not answer", "sandbox", record.ID)
	if record.State == Live && link.tunnelAnswers() {
		return s.stopLinked(ctx, link, byBadHealth)
	}
	// It may be only the tunnel. The repair that follows stops a node that does not greet a new one.
	link.close()
	return nil
}

// Memory is what the caller's session says that it uses, or 0 if it does not say in time.
func (s *Sessions) Memory(ctx context.Context, caller auth.Caller, nodeID string) int64 {
	link, err := s.Connect(ctx, caller, nodeID, WakeNone)
	if err != nil {
		return 0
	}
	health, _ := link.health(ctx, protocol.Check{})
	return health.MemoryBytes
}

func (l *Link) health(ctx context.Context, question protocol.Check) (protocol.Health, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return ask[protocol.Health](ctx, l, http.MethodPost, protocol.CheckPath, question)
}

// tunnelAnswers tells a node that ignores requests from a connection that is dead.
func (l *Link) tunnelAnswers() bool {
	giveUp := time.AfterFunc(checkTimeout, l.close)
	defer giveUp.Stop()
	_, err := l.tunnel.Ping()
	return err == nil
}
