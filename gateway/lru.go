package gateway

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// lru keeps the values last used, within a count, a size and an age. Its user locks it.
type lru[K comparable, V any] struct {
	entries         *simplelru.LRU[K, lruEntry[V]]
	bytes, maxBytes int
	ttl             time.Duration
}

type lruEntry[V any] struct {
	value V
	bytes int
	added time.Time
}

func newLRU[K comparable, V any](maxEntries, maxBytes int, ttl time.Duration) *lru[K, V] {
	l := &lru[K, V]{maxBytes: maxBytes, ttl: ttl}
	// It fails only for a size below 1.
	l.entries, _ = simplelru.NewLRU(max(maxEntries, 1), func(_ K, gone lruEntry[V]) { l.bytes -= gone.bytes })
	return l
}

func (l *lru[K, V]) get(key K) (value V, found bool) {
	entry, found := l.entries.Get(key)
	if !found || l.stale(entry) {
		return value, false
	}
	return entry.value, true
}

func (l *lru[K, V]) stale(entry lruEntry[V]) bool { return time.Since(entry.added) >= l.ttl }

func (l *lru[K, V]) add(key K, value V, bytes int) {
	l.entries.Remove(key)
	if bytes > l.maxBytes {
		return
	}
	l.entries.Add(key, lruEntry[V]{value, bytes, time.Now()})
	for l.bytes += bytes; l.bytes > l.maxBytes; {
		l.entries.RemoveOldest()
	}
}

// keys drops what is stale, and returns the keys of the rest.
func (l *lru[K, V]) keys() []K {
	for _, key := range l.entries.Keys() {
		if entry, _ := l.entries.Peek(key); l.stale(entry) {
			l.entries.Remove(key)
		}
	}
	return l.entries.Keys()
}

func (l *lru[K, V]) remove(key K) { l.entries.Remove(key) }
