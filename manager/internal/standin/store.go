package standin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/toolserver/toolserver/internal/store"
)

// Store is a store.Store in memory. Of a query it heeds only the prefix.
type Store struct {
	mu   sync.Mutex
	docs map[string]store.Doc
	rev  int64
}

// NewStore makes an empty store.
func NewStore() *Store { return &Store{docs: map[string]store.Doc{}} }

// Get implements store.Store.
func (s *Store) Get(_ context.Context, collection, key string) (store.Doc, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if doc, found := s.docs[collection+" "+key]; found {
		return doc, nil
	}
	return store.Doc{}, store.ErrNotFound
}

// Put implements store.Store.
func (s *Store) Put(_ context.Context, collection string, doc store.Doc) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.docs[collection+" "+doc.Key].Rev != doc.Rev {
		return store.ErrConflict
	}
	s.rev++
	doc.Rev = s.rev
	s.docs[collection+" "+doc.Key] = doc
	return nil
}

// Delete implements store.Store.
func (s *Store) Delete(_ context.Context, collection, key string, rev int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.docs[collection+" "+key].Rev != rev {
		return store.ErrConflict
	}
	delete(s.docs, collection+" "+key)
	return nil
}

// List implements store.Store.
func (s *Store) List(_ context.Context, collection string, query store.Query) (docs []store.Doc, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.docs)) {
		if strings.HasPrefix(key, collection+" "+query.Prefix) {
			docs = append(docs, s.docs[key])
		}
	}
	return docs, nil
}

// Close keeps the records.
func (*Store) Close() error { return nil }
