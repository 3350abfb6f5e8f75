package session

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/toolserver/toolserver/protocol"
)

const (
	// refillDelay leaves the machine to a new session's first calls.
	refillDelay = 200 * time.Millisecond
	warmTimeout = time.Minute
	maxBackoff  = 15 * time.Second
)

// pool is this manager's started, never-used sandboxes of one profile. A nil
// pool is an empty one.
type pool struct {
	profile string
	size    int
	wake    chan struct{}

	mu sync.Mutex
	// members are oldest first, so the warm ones come before one that is still warming.
	members []member
	// coldStarts are sessions that someone is waiting for.
	coldStarts int
}

type member struct {
	link  *Link
	image string
	warm  bool
}

func newPool(profile string, size int) *pool {
	return &pool{profile: profile, size: size, wake: make(chan struct{}, 1)}
}

func (p *pool) nudge() {
	if p != nil {
		signal(p.wake)
	}
}

// yield pauses refilling until the returned function is called.
func (p *pool) yield() (resume func()) {
	if p == nil {
		return func() {}
	}
	p.update(func() { p.coldStarts++ })
	return func() {
		p.update(func() { p.coldStarts-- })
		p.nudge()
	}
}

func (p *pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *pool) warmCount() (count int) {
	if p == nil {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.warm {
			count++
		}
	}
	return count
}

// take removes up to most of the members that match.
func (p *pool) take(most int, match func(member) bool) (taken []member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members = slices.DeleteFunc(p.members, func(m member) bool {
		if len(taken) == most || !match(m) {
			return false
		}
		taken = append(taken, m)
		return true
	})
	return taken
}

func (m member) usable() bool { return !m.link.tunnel.IsClosed() }

// claim makes a pooled sandbox the wanted session. It gives nil when there is none.
func (s *Sessions) claim(wanted Record) (*Link, error) {
	p := s.pools[wanted.Profile]
	if p == nil {
		return nil, nil
	}
	defer p.nudge()
	for {
		taken := p.take(1, member.usable)
		if taken == nil {
			return nil, nil
		}
		link := taken[0].link
		err := s.checkRoom(s.life, link)
		if errors.Is(err, errNoRoom) {
			p.update(func() { p.members = slices.Insert(p.members, 0, taken[0]) })
			return nil, err
		} else if err != nil {
			// With no link, the monitor removes it.
			link.close()
			continue
		}
		if err = s.handOver(link, wanted); err == nil {
			return link, nil
		}
		link.close()
		if !errors.Is(err, errMoved) {
			return nil, err
		}
	}
}

// fill keeps a pool full, one sandbox at a time, and empties it when ctx ends.
func (s *Sessions) fill(ctx context.Context, p *pool) {
	defer s.drop(p, func(member) bool { return true })
	backoff := time.Second
	for ctx.Err() == nil {
		added, err := s.addMember(ctx, p)
		if added {
			backoff = time.Second
			continue
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("the warm pool cannot be filled", "profile", p.profile, "error", err)
			// The failed sandbox's own end would wake the loop at once.
			sleep(ctx, backoff)
			backoff = min(2*backoff, maxBackoff)
			continue
		}
		select {
		case <-p.wake:
			sleep(ctx, refillDelay)
		case <-time.After(reconcileEvery):
		case <-ctx.Done():
		}
	}
}

func (s *Sessions) drop(p *pool, match func(member) bool) {
	var removals sync.WaitGroup
	for _, m := range p.take(math.MaxInt, match) {
		removals.Go(func() { s.discardNow(m.link.Record()) })
	}
	removals.Wait()
}

// addMember drops the members that are dead or outdated, and adds one if there is room.
func (s *Sessions) addMember(ctx context.Context, p *pool) (added bool, err error) {
	image, err := s.Runtime.ImageID(ctx, s.Settings.Profiles[p.profile].Profile)
	if err != nil {
		return false, err
	}
	s.drop(p, func(m member) bool { return m.image != image || !m.usable() })
	var room bool
	p.update(func() { room = len(p.members) < p.size && p.coldStarts == 0 })
	if !room {
		return false, nil
	}
	link, err := s.build(Record{Profile: p.profile, State: Pooled}, "")
	if err != nil {
		return false, err
	}
	// Even before its kernel is up, it beats a cold start.
	p.update(func() { p.members = append(p.members, member{link: link, image: image}) })
	warming, cancel := context.WithTimeout(ctx, warmTimeout)
	defer cancel()
	_, err = ask[string](warming, link, http.MethodPost, protocol.WarmPath, nil)
	pooled := false
	p.update(func() {
		if i := slices.IndexFunc(p.members, func(m member) bool { return m.link == link }); i >= 0 {
			pooled, p.members[i].warm = true, true
		}
	})
	if pooled && err != nil {
		return false, err
	}
	return true, nil
}
