package session

import (
	"context"
	"maps"
	"net/http"
	"sync"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/manager/settings"
)

// census counts running sessions without asking the store. It is exact for
// this manager's own changes, and learns of others' with each full listing.
type census struct {
	mu sync.Mutex
	// tenants holds the tenant of each running session, by sandbox id.
	tenants map[string]string
	// changes counts the calls of note.
	changes int
	// reserved holds the tenant of each session that was admitted and is not ready yet.
	reserved map[string]string
}

func (c *census) note(record Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes++
	if record.State == Live {
		c.tenants[record.ID] = record.Tenant
	} else {
		delete(c.tenants, record.ID)
	}
}

// allRecords lists the store, and brings the census up to date.
func (s *Sessions) allRecords(ctx context.Context) ([]Record, error) {
	c := &s.census
	c.mu.Lock()
	before := c.changes
	c.mu.Unlock()
	records, err := s.records.List(ctx, store.Query{})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A listing that raced a change may lack it, and so may only add.
	if c.changes == before {
		c.tenants = map[string]string{}
	}
	for _, record := range records {
		if record.State == Live {
			c.tenants[record.ID] = record.Tenant
		}
	}
	return records, nil
}

// Running counts the running sessions of each tenant.
func (s *Sessions) Running() map[string]int {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	counts := map[string]int{}
	for _, tenant := range s.census.tenants {
		counts[tenant]++
	}
	return counts
}

// admit holds a place for one more running session of the tenant, until done is called.
// The id is the session's if it has one, so that it does not count twice while it starts.
func (s *Sessions) admit(ctx context.Context, tenant, id string) (done func(), err error) {
	if done, err = s.census.reserve(tenant, id, s.Settings.Limits); err == nil {
		return done, nil
	}
	// Another manager may have closed some.
	if _, err := s.allRecords(ctx); err != nil {
		return nil, err
	}
	return s.census.reserve(tenant, id, s.Settings.Limits)
}

func (c *census) reserve(tenant, id string, limits settings.Limits) (func(), error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	places := maps.Clone(c.tenants)
	maps.Copy(places, c.reserved)
	all, own := len(places), 0
	for _, owner := range places {
		if owner == tenant {
			own++
		}
	}
	var refusal *httpjson.Error
	if own >= limits.SessionsPerTenant {
		refusal = httpjson.Errorf(http.StatusTooManyRequests, "the tenant %s has %d live sessions, which is its limit (limits.sessions_per_tenant): close or release one", tenant, own)
	} else if all >= limits.Sessions {
		refusal = httpjson.Errorf(http.StatusServiceUnavailable, "the server has %d live sessions, which is its limit (limits.sessions): close or release one", all)
	}
	if refusal != nil {
		refusal.RetryAfter = 30
		return nil, refusal
	}
	if c.reserved == nil {
		c.reserved = map[string]string{}
	}
	c.reserved[id] = tenant
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.reserved, id)
	}, nil
}
