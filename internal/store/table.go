package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Table is a collection whose records are of one type.
type Table[T any] struct {
	store Store
	name  string
}

// NewTable names a collection. On MongoDB all services share one set of names.
func NewTable[T any](store Store, name string) Table[T] { return Table[T]{store, name} }

// Get returns a record, or ErrNotFound.
func (t Table[T]) Get(ctx context.Context, key string) (T, error) {
	value, _, err := t.get(ctx, key)
	return value, err
}

// Create adds a record, or returns ErrConflict when the key is taken.
func (t Table[T]) Create(ctx context.Context, key string, value T) error {
	return t.put(ctx, key, 0, value)
}

// GetOrCreate returns the stored record, which is value if there was none.
func (t Table[T]) GetOrCreate(ctx context.Context, key string, value T) (T, error) {
	for {
		stored, err := t.Get(ctx, key)
		if !errors.Is(err, ErrNotFound) {
			return stored, err
		}
		if err := t.Create(ctx, key, value); !errors.Is(err, ErrConflict) {
			return value, err
		}
	}
}

// Update changes a record atomically, and returns it. It calls change again
// after losing a race, and writes nothing when change fails.
func (t Table[T]) Update(ctx context.Context, key string, change func(*T) error) (T, error) {
	return t.update(ctx, key, false, change)
}

// Upsert is Update that starts from the zero value when there is no record.
func (t Table[T]) Upsert(ctx context.Context, key string, change func(*T) error) (T, error) {
	return t.update(ctx, key, true, change)
}

func (t Table[T]) update(ctx context.Context, key string, create bool, change func(*T) error) (T, error) {
	for {
		value, rev, err := t.get(ctx, key)
		if err == nil || create && errors.Is(err, ErrNotFound) {
			err = change(&value)
		}
		if err != nil {
			return value, err
		}
		if err := t.put(ctx, key, rev, value); !errors.Is(err, ErrConflict) {
			return value, err
		}
	}
}

// Delete removes a record. One that is absent is no error.
func (t Table[T]) Delete(ctx context.Context, key string) error {
	return t.DeleteIf(ctx, key, func(T) bool { return true })
}

// DeleteIf removes a record if it passes the test, atomically.
func (t Table[T]) DeleteIf(ctx context.Context, key string, test func(T) bool) error {
	for {
		value, rev, err := t.get(ctx, key)
		if errors.Is(err, ErrNotFound) {
			return nil
		} else if err != nil || !test(value) {
			return err
		}
		if err := t.store.Delete(ctx, t.name, key, rev); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// List returns the records that the query picks.
func (t Table[T]) List(ctx context.Context, query Query) ([]T, error) {
	docs, err := t.store.List(ctx, t.name, query)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(docs))
	for i, doc := range docs {
		if err := t.decode(doc, &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (t Table[T]) get(ctx context.Context, key string) (value T, rev int64, err error) {
	doc, err := t.store.Get(ctx, t.name, key)
	if err == nil {
		err = t.decode(doc, &value)
	}
	return value, doc.Rev, err
}

func (t Table[T]) decode(doc Doc, into *T) error {
	if err := json.Unmarshal(doc.Data, into); err != nil {
		return fmt.Errorf("the record %s of %s is damaged: %w", doc.Key, t.name, err)
	}
	return nil
}

func (t Table[T]) put(ctx context.Context, key string, rev int64, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if len(data) > MaxDocBytes {
		return fmt.Errorf("a record of %s has %d bytes, past the limit of %d", t.name, len(data), MaxDocBytes)
	}
	return t.store.Put(ctx, t.name, Doc{key, rev, data})
}
