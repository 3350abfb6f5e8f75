package search

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/toolserver/toolserver/protocol"
)

const key = "key-0123456789"

// ask searches an engine of the test's own.
func ask(t *testing.T, name, request string, engine http.HandlerFunc) *httptest.ResponseRecorder {
	server := httptest.NewServer(engine)
	defer server.Close()
	settings := Settings{Search: EngineSettings{Engine: name, Endpoint: server.URL, APIKey: key}}
	reply := httptest.NewRecorder()
	New(settings, server.Client().Transport).ServeHTTP(reply, httptest.NewRequest("POST", protocol.SearchPath, strings.NewReader(request)))
	if strings.Contains(reply.Body.String(), key) {
		t.Errorf("the key reached the node: %s", reply.Body)
	}
	return reply
}

func answers(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func TestEngines(t *testing.T) {
	for _, c := range []struct{ engine, request, keyHeader, body string }{
		{"DuckDuckGo", "POST /html/ b=&kl=uk-en&q=ebb+%26+flow", "", `<div id="links">
			<div class="result result--ad"><a class="result__a" href="https://ad.test/">Ad</a></div>
			<div class="result web-result"><h2><a class="result__a" href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=9">Ebb &amp;
				flow</a></h2><a class="result__snippet">The <b>tide</b></a></div>
			<div class="result"><a class="result__a" href="https://a.test/?x=1">Again</a></div>
			<div class="result"><a class="result__a" href="javascript:x">Script</a></div>
			<div class="result"><a class="result__a" href="http://b.test/">B</a></div>
			<div class="result"><a class="result__a" href="http://c.test/">C</a></div></div>`},
		{"bing", "GET /v7.0/search count=2&mkt=en-GB&q=ebb+%26+flow", "Ocp-Apim-Subscription-Key",
			`{"webPages":{"value":[{"name":"Ebb & flow","url":"https://a.test/?x=1","snippet":"The tide"},{"name":"B","url":"http://b.test/"}]}}`},
		{"brave", "GET /res/v1/web/search count=2&country=GB&q=ebb+%26+flow&text_decorations=false", "X-Subscription-Token",
			`{"web":{"results":[{"title":"Ebb &amp; flow","url":"https://a.test/?x=1","description":"The tide"},{"title":"B","url":"http://b.test/"}]}}`},
		{"searxng", "GET /search format=json&language=en-GB&q=ebb+%26+flow", "",
			`{"results":[{"title":"Ebb & flow","url":"https://a.test/?x=1","content":"The tide"},{"title":"B","url":"http://b.test/","content":null}]}`},
	} {
		reply := ask(t, c.engine, `{"query":"ebb & flow","region":"en-GB","count":2}`, func(w http.ResponseWriter, r *http.Request) {
			r.ParseForm()
			if got := r.Method + " " + r.URL.Path + " " + r.Form.Encode(); got != c.request || c.keyHeader != "" && r.Header.Get(c.keyHeader) != key {
				t.Errorf("%s was asked %s, %v", c.engine, got, r.Header)
			}
			io.WriteString(w, c.body)
		})
		var got protocol.SearchReply
		json.Unmarshal(reply.Body.Bytes(), &got)
		want := []protocol.SearchHit{{Name: "Ebb & flow", URL: "https://a.test/?x=1", Snippet: "The tide"}, {Name: "B", URL: "http://b.test/"}}
		if diff := cmp.Diff(want, got.Hits); diff != "" {
			t.Errorf("%s: %s\n%s", c.engine, reply.Body, diff)
		}
	}
}

func TestNothingFoundIsNotBeingBlocked(t *testing.T) {
	const none = `{"hits":[]}`
	for _, c := range []struct {
		engine     string
		status     int
		body, want string
	}{
		{"duckduckgo", 200, `<div class="no-results">No results.</div>`, none},
		{"duckduckgo", 202, "", "captcha"},
		{"duckduckgo", 200, `<div id="links"></div><form id="challenge-form"></form>`, "asks for a captcha"},
		{"duckduckgo", 200, "<h1>Hotel login</h1>", "not a list of results"},
		{"brave", 200, `{"type":"search"}`, none},
		{"brave", 200, `{"error":"quota"}`, "not a list of results"},
		{"brave", 200, "<html>", "captcha"},
		{"brave", 429, "", "quota"},
		{"bing", 200, `{"_type":"SearchResponse"}`, none},
		{"bing", 200, `{"error":"quota"}`, "not a list of results"},
		{"bing", 401, "bad key " + key, "search key"},
		{"bing", 410, "", "retired"},
		{"bing", 200, `{"webPages":{"value":[{"name":"` + key + `","url":"http://a.test/` + key + `","snippet":"` + key + `"}]}}`, "[key]"},
		{"bing", 200, strings.Repeat(" ", maxReplyBytes+1), "past the limit"},
		{"searxng", 403, "", "search.formats"},
		{"searxng", 200, `{"results":[]}`, none},
		{"searxng", 200, `{}`, "not a list of results"},
		{"searxng", 200, `{"results":[],"unresponsive_engines":[["google","CAPTCHA"]]}`, "google: CAPTCHA"},
	} {
		if reply := ask(t, c.engine, `{"query":"q","count":3}`, answers(c.status, c.body)); !strings.Contains(reply.Body.String(), c.want) {
			t.Errorf("%s, %d %.60s: got %s", c.engine, c.status, c.body, reply.Body)
		}
	}
}

func TestBadRequestsReachNoEngine(t *testing.T) {
	for _, request := range []string{"", "[]", `{"query":" ","count":1}`, `{"query":"q","count":11}`, `{"query":"q","count":1,"region":"the moon"}`} {
		if reply := ask(t, "bing", request, func(http.ResponseWriter, *http.Request) { t.Error("it was asked") }); reply.Code != 422 {
			t.Errorf("%s: %d %s", request, reply.Code, reply.Body)
		}
	}
}

func TestRegions(t *testing.T) {
	for region, want := range map[string]string{
		"en-US": "en-US", "zh_cn": "zh-CN", "de": "de-DE", "US": "en-US", "us": "en-US", "CA": "en-CA", "jp": "ja-JP",
		"us-en": "en-US", "uk-en": "en-GB", "cn-zh": "zh-CN", "wt-wt": "-", "": "-",
	} {
		if q, err := parseQuery(protocol.SearchRequest{Query: "q", Count: 1, Region: region}); err != nil || q.market() != want {
			t.Errorf("%q: got %s, %v", region, q.market(), err)
		}
	}
}

func TestChoiceOfEngine(t *testing.T) {
	const stock = "https://api.bing.microsoft.com/v7.0/search"
	for want, settings := range map[string]Settings{
		"DuckDuckGo https://html.duckduckgo.com/html/ .":          {Bing: BingSettings{Endpoint: stock}},
		"Bing http://own.test/s k.":                               {Bing: BingSettings{APIKey: "k\n", Endpoint: "http://own.test/s"}},
		"Brave https://api.search.brave.com/res/v1/web/search b.": {EngineSettings{Engine: "brave", APIKey: "b"}, BingSettings{APIKey: "k"}},
		"search.engine must say":                                  {Search: EngineSettings{APIKey: "k"}},
		"must be duckduckgo":                                      {Search: EngineSettings{Engine: "altavista"}},
		"needs search.api_key":                                    {EngineSettings{Engine: "brave"}, BingSettings{APIKey: "k"}},
		"SearXNG needs an http or https URL in search.endpoint":   {Search: EngineSettings{Engine: "searxng"}},
	} {
		var got string
		if chosen, err := settings.choose(); err != nil {
			got = err.Error()
		} else {
			got = chosen.name + " " + chosen.url.String() + " " + chosen.key + "."
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
