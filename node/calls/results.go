package calls

import "time"

// keepFor is how long a finished call's result can be fetched again.
const keepFor = 10 * time.Minute

// results is a bounded queue of finished calls, oldest first.
type results struct {
	maxCount, maxBytes int

	calls []*call
	bytes int
}

func (r *results) add(ended *call) {
	r.calls = append(r.calls, ended)
	r.bytes += len(ended.reply.Body)
}

// pop removes the oldest call if it is past its time or a bound. The newest
// stays whatever its size.
func (r *results) pop() *call {
	if len(r.calls) == 0 {
		return nil
	}
	oldest := r.calls[0]
	crowded := len(r.calls) > r.maxCount || r.bytes > r.maxBytes && len(r.calls) > 1
	if !crowded && time.Since(oldest.endedAt) < keepFor {
		return nil
	}
	r.calls[0], r.calls = nil, r.calls[1:]
	r.bytes -= len(oldest.reply.Body)
	return oldest
}
