package gateway

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/toolserver/toolserver/gateway/provider"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// The types of error, in the style of those that Toolbox Gateway has.
const (
	errGateway       = "GatewayError"
	errInvalid       = "InvalidRequestError"
	errUnknownModel  = "UnknownModelError"
	errNotConfigured = "ProviderNotConfiguredError"
	errProvider      = "ProviderError"
	errBudget        = "BudgetError"
)

// statusHungUp is nginx's status for a caller that left. Nobody reads it.
const statusHungUp = 499

// failure is an error as the caller gets it.
type failure struct {
	protocol.GatewayError

	retryAfter time.Duration
	// transient means that the same model may well answer another try.
	transient bool
}

func fail(status int, kind, format string, args ...any) *failure {
	return &failure{GatewayError: protocol.GatewayError{Status: status, Type: kind, Message: fmt.Sprintf(format, args...)}}
}

func invalid(format string, args ...any) *failure {
	return fail(http.StatusUnprocessableEntity, errInvalid, format, args...)
}

// failureOf returns a copy, since the callers that share a call share its error.
func failureOf(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return new(*known)
	}
	if refusal, ok := errors.AsType[*httpjson.Error](err); ok {
		if refusal.Problems != nil {
			return invalid("%s", refusal.Message)
		}
		return fail(refusal.Status, errGateway, "%s", refusal.Message)
	}
	if errors.Is(err, context.Canceled) {
		return fail(statusHungUp, errGateway, "the request was cancelled")
	}
	return fail(http.StatusInternalServerError, errGateway, "%v", err)
}

// blame words an adapter's error for the caller, with no secret in it.
func (m *model) blame(err error) *failure {
	if missing, ok := errors.AsType[provider.Unconfigured](err); ok {
		return fail(http.StatusServiceUnavailable, errNotConfigured, "the model %s is not available: %s", m.name, missing)
	}
	refusal, ok := errors.AsType[*provider.Error](err)
	if !ok {
		// A URL may hold a key.
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		broken := fail(http.StatusBadGateway, errProvider, "the call to %s failed: %s", m.name, m.quote(err.Error()))
		broken.transient = true
		return broken
	}
	status := refusal.Status
	refused := fail(http.StatusBadGateway, errProvider, "%s answered %d: %s", m.name, status, m.quote(refusal.Message))
	refused.retryAfter, refused.transient = refusal.RetryAfter, status >= http.StatusInternalServerError
	switch status {
	case http.StatusUnauthorized:
		// Providers quote a part of the key that they refuse.
		refused.Message = fmt.Sprintf("the provider of %s refuses the gateway's credentials (401): check its API key", m.name)
	case http.StatusTooManyRequests:
		refused.Status, refused.transient = status, true
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		refused.Status, refused.transient = http.StatusGatewayTimeout, true
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		refused.Status = http.StatusBadRequest
	}
	refused.transient = refused.transient && !refusal.Permanent
	return refused
}

func (m *model) quote(message string) string {
	return fmt.Sprintf("%.1000s", strings.TrimSpace(provider.Redact(message, m.key)))
}

func writeError(w http.ResponseWriter, err error) {
	f := failureOf(err)
	if f.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(f.retryAfter.Seconds()))))
	}
	if f.Type == errBudget || f.Type == errNotConfigured {
		// OpenAI's SDKs would otherwise try again, to no avail.
		w.Header().Set("X-Should-Retry", "false")
	}
	httpjson.Write(w, f.Status, map[string]any{"error": f.GatewayError})
}
