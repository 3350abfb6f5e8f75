package gateway

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/protocol"
)

const tenantLabel = "tenant"

// exporter holds the Prometheus metrics, each of which has a tenant.
type exporter struct {
	registry               *prometheus.Registry
	requests, tokens, cost *prometheus.CounterVec
	duration               *prometheus.HistogramVec
}

func newExporter() *exporter {
	const prefix = "toolserver_gateway_"
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, append([]string{tenantLabel, "model"}, labels...))
	}
	e := &exporter{
		registry: prometheus.NewRegistry(),
		requests: counter("requests_total", "Requests, by the model asked for and by outcome.", "outcome"),
		tokens:   counter("tokens_total", "Tokens, by the model called. Input includes cached, and output includes reasoning.", "kind"),
		cost:     counter("cost_usd_total", "Estimated cost, by the model called."),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "request_duration_seconds", Help: "Time to the end of a reply, by the model asked for.",
			Buckets: []float64{0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160},
		}, []string{tenantLabel, "model"}),
	}
	e.registry.MustRegister(e.requests, e.tokens, e.cost, e.duration)
	return e
}

func (e *exporter) request(tenant, model, outcome string, elapsed time.Duration) {
	e.requests.WithLabelValues(tenant, model, outcome).Inc()
	e.duration.WithLabelValues(tenant, model).Observe(elapsed.Seconds())
}

func (e *exporter) spend(tenant, model string, usage protocol.TokenUsage, usd float64) {
	add := func(kind string, count int64) {
		if count > 0 {
			e.tokens.WithLabelValues(tenant, model, kind).Add(float64(count))
		}
	}
	add("input", usage.InputTokens)
	add("output", usage.OutputTokens)
	add("cached", usage.CachedTokens)
	add("reasoning", usage.ReasoningTokens)
	if usd > 0 {
		e.cost.WithLabelValues(tenant, model).Add(usd)
	}
}

// ServeHTTP shows the caller the series that it may see.
func (e *exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller := auth.From(r.Context())
	hidden := func(metric *dto.Metric) bool {
		return slices.ContainsFunc(metric.GetLabel(), func(label *dto.LabelPair) bool {
			return label.GetName() == tenantLabel && !caller.Sees(label.GetValue())
		})
	}
	visible := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := e.registry.Gather()
		return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
			family.Metric = slices.DeleteFunc(family.GetMetric(), hidden)
			return len(family.GetMetric()) == 0
		}), err
	})
	promhttp.HandlerFor(visible, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}
