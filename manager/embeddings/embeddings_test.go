package embeddings

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// model embeds a text as its counts of x and y, and answers in reverse order.
type model struct{ embedded atomic.Int64 }

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Model string
		Input []string
	}
	if json.NewDecoder(r.Body).Decode(&asked) != nil || asked.Model != "small" || r.Header.Get("Authorization") != "Bearer s3cret" || len(asked.Input) > batchTexts {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	m.embedded.Add(int64(len(asked.Input)))
	var data []any
	for i, text := range slices.Backward(asked.Input) {
		data = append(data, map[string]any{"index": i, "embedding": []int{strings.Count(text, "x"), strings.Count(text, "y")}})
	}
	httpjson.Write(w, http.StatusOK, map[string]any{"data": data})
}

func serve(t *testing.T, endpoint http.Handler) http.Handler {
	t.Helper()
	server := httptest.NewServer(endpoint)
	t.Cleanup(server.Close)
	return New(Settings{Endpoint: server.URL, APIKey: "s3cret", Model: "small", Payload: map[string]any{"model": "large"}}, server.Client().Transport)
}

func ask(ctx context.Context, handler http.Handler, question string, texts ...string) *httptest.ResponseRecorder {
	body, _ := httpjson.Marshal(protocol.SimilarityRequest{Question: question, Texts: texts})
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodPost, protocol.SimilarityPath, strings.NewReader(string(body))))
	return reply
}

func numbered(prefix string, n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprint(prefix, i)
	}
	return texts
}

func TestCosines(t *testing.T) {
	reply := ask(t.Context(), serve(t, &model{}), "xx", "y", "x", "xxxyyyy", "zero", "y")
	var got []float64
	if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil || !slices.EqualFunc(got, []float64{0, 1, 0.6, 0, 0}, func(a, b float64) bool { return math.Abs(a-b) < 0.01 }) {
		t.Errorf("got %d %s", reply.Code, reply.Body)
	}
}

func TestSessionsShareOneEmbeddingOfACatalogue(t *testing.T) {
	m := &model{}
	handler := serve(t, m)
	var sessions sync.WaitGroup
	for _, question := range numbered("y", 8) {
		sessions.Go(func() {
			if reply := ask(t.Context(), handler, question, numbered("x", 200)...); reply.Code != http.StatusOK {
				t.Errorf("got %d %s", reply.Code, reply.Body)
			}
		})
	}
	sessions.Wait()
	if got := m.embedded.Load(); got != 208 {
		t.Errorf("embedded %d texts, want 200 tools and 8 questions", got)
	}
}

func TestACatalogueIsFinishedAfterTheNodeGivesUp(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	m := &model{}
	ask(ctx, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		giveUp()
		m.ServeHTTP(w, r)
	})), "y", numbered("x", 500)...)
	if got := m.embedded.Load(); got != 500 {
		t.Errorf("embedded %d of 500", got)
	}
}

func TestAFailureIsA502WithoutTheKey(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	answer := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
	}
	var calls atomic.Int64
	for name, endpoint := range map[string]http.HandlerFunc{
		"refusal":   func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "bad key s3cret", http.StatusUnauthorized) },
		"redirect":  http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP,
		"not JSON":  answer("s3cret"),
		"too few":   answer(`{"data":[]}`),
		"empty":     answer(`{"data":[{"embedding":[]}]}`),
		"bad index": answer(`{"data":[{"index":7,"embedding":[1]}]}`),
		"new length": func(w http.ResponseWriter, r *http.Request) {
			answer(`{"data":[{"embedding":[1`+strings.Repeat(",1", int(calls.Add(1)))+`]}]}`)(w, r)
		},
	} {
		if reply := ask(t.Context(), serve(t, endpoint), "x", "y"); reply.Code != http.StatusBadGateway || strings.Contains(reply.Body.String(), "s3cret") {
			t.Errorf("%s: got %d %s", name, reply.Code, reply.Body)
		}
	}
}

func TestWhatANodeMayAskIsBounded(t *testing.T) {
	m := &model{}
	handler := serve(t, m)
	for _, texts := range [][]string{{""}, {strings.Repeat("x", protocol.MaxSimilarityTextBytes+1)}, numbered("x", protocol.MaxSimilarityTexts+1)} {
		if reply := ask(t.Context(), handler, "x", texts...); reply.Code != http.StatusUnprocessableEntity || m.embedded.Load() > 0 {
			t.Errorf("got %d %s", reply.Code, reply.Body)
		}
	}
	s := newService(Settings{}, nil)
	most := []string{strings.Repeat("x", hourlyBytes*2/3)}
	if first, second := s.spend(t.Context(), most), s.spend(t.Context(), most); first != nil || second == nil {
		t.Errorf("spending two thirds of the hour's bytes twice: %v, %v", first, second)
	}
}

func TestEnabled(t *testing.T) {
	const stock = "endpoint: https://api.openai.com/v1/embedding\npayload: {model: text-embedding-ada-002}\nembedding_dim: 1536\n"
	for block, want := range map[string]bool{
		"endpoint:": false,
		stock + "headers: {Content-Type: application/json}": false,
		stock + "headers: {Authorization: 'Bearer '}":       false,
		stock + "headers: {authorization: Bearer k}":        true,
		stock + "api_key: k":                                true,
		"endpoint: http://localhost:11434/v1/embeddings":    true,
	} {
		var settings Settings
		if err := yaml.Unmarshal([]byte(block), &settings); err != nil || settings.Enabled() != want {
			t.Errorf("%q: enabled %v, %v", block, settings.Enabled(), err)
		}
		if want && !strings.HasSuffix(settings.url(), "/v1/embeddings") {
			t.Errorf("%q posts to %s", block, settings.url())
		}
	}
}
