package agents

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/toolserver/toolserver/internal/httpjson"
)

func TestProxyServesNothingActive(t *testing.T) {
	s := start(t, obedient, func(s *Settings) { s.APIKeys = []string{"red:r"} })
	s.routes.HandleFunc("GET /file/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.Query().Get("type"))
		w.Header().Set("Content-Disposition", `inline; filename="a.html"`)
		for _, name := range []string{"Set-Cookie", "Location", "Refresh", "Service-Worker-Allowed"} {
			w.Header().Set(name, "x")
		}
		fmt.Fprint(w, r.PathValue("name"), "|", r.Header.Get("Authorization"), r.Header.Get("Origin"), r.Header.Get("Cookie"))
	})
	s.refused("GET", "/manager/alive", "", 401, "key")
	for sent, want := range map[string]string{
		"text/html": "application/octet-stream", "image/svg%2Bxml": "application/octet-stream", "text/javascript": "application/octet-stream",
		"": "application/octet-stream", "image/png,text/html": "application/octet-stream", "IMAGE/png": "image/png", "application/json": "application/json",
	} {
		resp, body := s.as("r").send("GET", "/manager/file/a%2Fb?type="+sent, "", "Origin", s.url, "Cookie", "node_id=1")
		equal(t, "what the manager got", body, "a/b|Bearer r")
		for name, value := range map[string]string{
			"Content-Type": want, "Content-Disposition": "attachment; filename=a.html", "X-Content-Type-Options": "nosniff",
			"Content-Security-Policy": inertPolicy, "Set-Cookie": "", "Location": "", "Refresh": "", "Service-Worker-Allowed": "",
		} {
			equal(t, sent+" "+name, resp.Header.Get(name), value)
		}
	}
	resp, _ := s.as("r").send("GET", "/manager/alive", "", "Origin", "http://elsewhere.test")
	equal(t, "from another origin", resp.StatusCode, 403)
}

func TestProxyStreams(t *testing.T) {
	s := start(t, obedient)
	s.routes.HandleFunc("GET /events", func(w http.ResponseWriter, r *http.Request) {
		httpjson.StartEvents(w).Send("", 1)
		<-r.Context().Done()
	})
	resp, err := (&http.Client{Timeout: patience}).Get(s.url + "/manager/events")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	equal(t, "while the stream is open", line, "data: 1\n")
}

func TestProxyPassesSockets(t *testing.T) {
	s := start(t, obedient, func(s *Settings) { s.APIKeys = []string{"secret"} })
	s.routes.HandleFunc("GET /terminal", func(w http.ResponseWriter, r *http.Request) {
		conn, _ := new(websocket.Upgrader).Upgrade(w, r, nil)
		defer conn.Close()
		_, data, _ := conn.ReadMessage()
		conn.WriteMessage(websocket.TextMessage, append(data, r.Header.Get("Authorization")...))
		conn.ReadMessage()
	})
	dialer := websocket.Dialer{Subprotocols: []string{"toolserver", "key." + base64.RawURLEncoding.EncodeToString([]byte("secret"))}}
	conn, _, err := dialer.Dial("ws"+s.url[4:]+"/manager/terminal", http.Header{"Origin": {s.url}})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn.WriteMessage(websocket.TextMessage, []byte("key: "))
	_, data, _ := conn.ReadMessage()
	equal(t, "subprotocol and reply", conn.Subprotocol()+" "+string(data), "toolserver key: Bearer secret")
	// An open socket does not keep the service from stopping.
	s.stop()
}
