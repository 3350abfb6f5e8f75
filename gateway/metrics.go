package gateway

import (
	"slices"
	"sync"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/protocol"
)

// latencyWindow is how many of its last requests a tenant's model is judged by.
const latencyWindow = 500

// metrics count by tenant and model. The settings bound both.
type metrics struct {
	exported *exporter

	mu      sync.Mutex
	tallies map[tallyKey]*tally
	started time.Time
	resets  map[string]time.Time // by tenant
}

type tallyKey struct{ tenant, model string }

type tally struct {
	Requests          int64   `json:"requests"`
	Errors            int64   `json:"errors"`
	CacheHits         int64   `json:"cache_hits"`
	Fallbacks         int64   `json:"fallbacks"`
	ToolCallResponses int64   `json:"tool_call_responses"`
	InputTokens       int64   `json:"input_tokens"`
	OutputTokens      int64   `json:"output_tokens"`
	TotalTokens       int64   `json:"total_tokens"`
	CostUSD           float64 `json:"cost_usd"`
	// Unpriced counts the replies that CostUSD may lack.
	Unpriced int64 `json:"unpriced_requests"`
	Latency  struct {
		Avg float64 `json:"avg"`
		P50 float64 `json:"p50"`
		P95 float64 `json:"p95"`
	} `json:"latency_ms"`

	latencies []time.Duration
}

func newMetrics() *metrics {
	return &metrics{exported: newExporter(), tallies: map[tallyKey]*tally{}, started: time.Now(), resets: map[string]time.Time{}}
}

// tally runs under mu.
func (m *metrics) tally(tenant, model string) *tally {
	key := tallyKey{tenant, model}
	if m.tallies[key] == nil {
		m.tallies[key] = &tally{}
	}
	return m.tallies[key]
}

// request counts a request under the model that it asked for.
func (m *metrics) request(tenant, model string, reply *protocol.GenerateResponse, err error, elapsed time.Duration) {
	outcome := outcomeOf(reply, err)
	m.exported.request(tenant, model, outcome, elapsed)
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tally(tenant, model)
	if len(t.latencies) < latencyWindow {
		t.latencies = append(t.latencies, elapsed)
	} else {
		t.latencies[t.Requests%latencyWindow] = elapsed
	}
	t.Requests++
	switch outcome {
	case outcomeError:
		t.Errors++
	case outcomeCached:
		t.CacheHits++
	case outcomeFallback:
		t.Fallbacks++
	}
	if err == nil && len(reply.ToolCalls) > 0 {
		t.ToolCallResponses++
	}
	if err == nil && reply.EstimatedCostUSD == nil {
		t.Unpriced++
	}
}

const (
	outcomeOK        = "ok"
	outcomeCached    = "cached"
	outcomeFallback  = "fallback"
	outcomeCancelled = "cancelled"
	outcomeError     = "error"
)

func outcomeOf(reply *protocol.GenerateResponse, err error) string {
	switch {
	case err != nil && failureOf(err).Status == statusHungUp:
		return outcomeCancelled
	case err != nil:
		return outcomeError
	case reply.Cached:
		return outcomeCached
	case reply.FallbackFrom != "":
		return outcomeFallback
	}
	return outcomeOK
}

// spend counts an upstream call under the model that was called.
func (m *metrics) spend(tenant, model string, usage protocol.TokenUsage, usd float64) {
	m.exported.spend(tenant, model, usage, usd)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally(tenant, model).add(&tally{InputTokens: usage.InputTokens, OutputTokens: usage.OutputTokens, CostUSD: usd})
}

func (t *tally) add(other *tally) {
	t.Requests += other.Requests
	t.Errors += other.Errors
	t.CacheHits += other.CacheHits
	t.Fallbacks += other.Fallbacks
	t.ToolCallResponses += other.ToolCallResponses
	t.InputTokens += other.InputTokens
	t.OutputTokens += other.OutputTokens
	t.TotalTokens = t.InputTokens + t.OutputTokens
	t.CostUSD = roundUSD(t.CostUSD + other.CostUSD)
	t.Unpriced += other.Unpriced
	t.latencies = append(t.latencies, other.latencies...)
}

func (t *tally) summarise() {
	count := len(t.latencies)
	if count == 0 {
		return
	}
	slices.Sort(t.latencies)
	var sum time.Duration
	for _, latency := range t.latencies {
		sum += latency
	}
	t.Latency.Avg = milliseconds(sum / time.Duration(count))
	t.Latency.P50, t.Latency.P95 = milliseconds(t.latencies[count/2]), milliseconds(t.latencies[count*95/100])
}

// metricsReport is the body of GET /metrics.
type metricsReport struct {
	Since   time.Time         `json:"since"`
	Total   tally             `json:"total"`
	ByModel map[string]*tally `json:"by_model"`
	Cache   cacheReport       `json:"cache"`
	Budget  *budgetState      `json:"budget,omitempty"`
}

// report sums what the caller may see.
func (m *metrics) report(caller auth.Caller) metricsReport {
	m.mu.Lock()
	report := metricsReport{Since: m.started, ByModel: map[string]*tally{}}
	if reset := m.resets[caller.Tenant]; reset.After(m.started) {
		report.Since = reset
	}
	for key, t := range m.tallies {
		if !caller.Sees(key.tenant) {
			continue
		}
		if report.ByModel[key.model] == nil {
			report.ByModel[key.model] = &tally{}
		}
		report.ByModel[key.model].add(t)
		report.Total.add(t)
	}
	m.mu.Unlock()
	report.Since = report.Since.UTC().Truncate(time.Second)
	report.Total.summarise()
	for _, t := range report.ByModel {
		t.summarise()
	}
	return report
}

// reset zeroes what the caller may see, in the JSON report alone.
func (m *metrics) reset(caller auth.Caller) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key := range m.tallies {
		if caller.Sees(key.tenant) {
			delete(m.tallies, key)
		}
	}
	if m.resets[caller.Tenant] = time.Now(); caller.Operator {
		m.started = m.resets[caller.Tenant]
	}
}
