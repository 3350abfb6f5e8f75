package rapidapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/protocol"
)

const (
	key      = "s3cret/key"
	forecast = `{"name":"rapi_sky_cast_v2_daily_forecast","arguments":{"lat":12345678901234567890}}`
)

func call(t *testing.T, endpoint http.HandlerFunc, body string) *httptest.ResponseRecorder {
	t.Helper()
	server := httptest.NewServer(endpoint)
	defer server.Close()
	handler, err := New(Settings{Endpoint: server.URL + "/?token=in-the-url", APIKey: key, RawFile: "raw.json"}, "testdata", server.Client().Transport)
	if err != nil {
		t.Fatal(err)
	}
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodPost, protocol.CatalogueCallPath, strings.NewReader(body)))
	return reply
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestTheEndpointGetsToolBenchsRequest(t *testing.T) {
	const want = `{"api_name":"daily_forecast","category":"Weather","strip":"truncate","tool_input":{"lat":12345678901234567890},"tool_name":"sky_cast_v2","toolbench_key":"s3cret/key"}`
	reply := call(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != want || r.Header.Get("Toolbench_key") != key {
			t.Errorf("got %s with %v", body, r.Header)
		}
		_, _ = io.WriteString(w, `{"error":"","response":12345678901234567890}`)
	}, forecast)
	if reply.Code != http.StatusOK || reply.Body.String() != `{"error":"","response":12345678901234567890}` {
		t.Errorf("got %d %s", reply.Code, reply.Body)
	}
}

func TestRepliesAreClearAndHoldNoKey(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	for name, test := range map[string]struct {
		endpoint http.HandlerFunc
		body     string
		status   int
		want     string
	}{
		"text":         {answer(200, "fine, "+key), forecast, 200, `"fine, [key]"`},
		"escaped key":  {answer(200, `{"s3cret\/key":["\u00733cret/key"]}`), forecast, 200, `{"[key]":["[key]"]}`},
		"refusal":      {answer(422, `{"input":"s3cret/key"}`), forecast, 502, "answered 422"},
		"redirect":     {http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP, forecast, 502, "answered 307"},
		"dropped":      {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, forecast, 502, "calling rapidapi.endpoint"},
		"huge reply":   {answer(200, strings.Repeat("x", maxReplyBytes+1)), forecast, 502, "past the limit"},
		"unlisted API": {answer(200, ""), `{"name":"rapi_other"}`, 404, "no API named rapi_other"},
		"no object":    {answer(200, ""), `{"name":"rapi_sky_cast_v2_is_id","arguments":[]}`, 422, "expected object"},
	} {
		reply := call(t, test.endpoint, test.body)
		got := reply.Body.String()
		if reply.Code != test.status || !strings.Contains(got, test.want) || strings.Contains(got, "3cret") || strings.Contains(got, "in-the-url") {
			t.Errorf("%s: got %d %.200s", name, reply.Code, got)
		}
	}
}

func TestSettings(t *testing.T) {
	stock := Settings{RawFile: "./assets/rapidapi_high_quality_apis.json", InfosFile: "./assets/rapidapi_apis_infos.json"}
	if _, err := New(stock, "", nil); err != nil || stock.Enabled() {
		t.Errorf("XAgent's stock values: enabled %v, %v", stock.Enabled(), err)
	}
	if _, err := New(Settings{Endpoint: "localhost:80/rapidapi", RawFile: "raw.json"}, "testdata", nil); err == nil || !strings.Contains(err.Error(), "http://") {
		t.Errorf("an endpoint with no scheme: %v", err)
	}
}
