package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"time"
)

const (
	// scriptTime is how long a page's timers run, on a clock that skips idle time.
	scriptTime = 8 * time.Second
	// loadTime is the real time after which a page that still loads is taken as it is.
	loadTime = 10 * time.Second
)

// render reads a page in headless Chromium. Its errors can follow "but".
func (w *Web) render(ctx context.Context, address *url.URL) (page, error) {
	browser := findBrowser()
	if browser == "" {
		return page{}, errors.New("this sandbox has no chromium to run them")
	}
	dom, cut, err := w.dumpDOM(ctx, browser, address)
	switch {
	case err != nil && ctx.Err() != nil:
		return page{}, errors.New("they did not finish within web.timeout")
	case err != nil:
		return page{}, fmt.Errorf("chromium failed: %w", err)
	case len(bytes.TrimSpace(dom)) == 0, bytes.Contains(dom, []byte(`id="main-frame-error"`)), bytes.Contains(dom, []byte(`class="interstitial-wrapper"`)) && bytes.Contains(dom, []byte("loadTimeData")):
		return page{}, errors.New("chromium could not load the page, or the one that its scripts go to")
	}
	p, err := w.readHTML(dom, address)
	if cut {
		p.notes = append(p.notes, fmt.Sprintf("The page is cut short at the limit of %d MB.", maxPageBytes>>20))
	}
	return p, err
}

func findBrowser() string {
	for _, name := range []string{"chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func (w *Web) dumpDOM(ctx context.Context, browser string, address *url.URL) (dom []byte, cut bool, err error) {
	if err := w.browsers.take(ctx); err != nil {
		return nil, false, err
	}
	defer w.browsers.release()
	home, err := os.MkdirTemp("", "browser")
	if err != nil {
		return nil, false, err
	}
	defer os.RemoveAll(home)
	deadline, _ := ctx.Deadline()
	flags := []string{
		"--headless", "--dump-dom", "--user-data-dir=" + home, "--user-agent=" + w.host.Settings.Web.UserAgent,
		fmt.Sprint("--virtual-time-budget=", scriptTime.Milliseconds()),
		fmt.Sprint("--timeout=", max(min(loadTime, time.Until(deadline)/2).Milliseconds(), 1)),
		// The container is the sandbox, and denies what Chromium's own would need.
		"--no-sandbox", "--no-zygote", "--disable-gpu", "--disable-dev-shm-usage",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-extensions", "--disable-quic", "--mute-audio", "--blink-settings=imagesEnabled=false",
	}
	if proxy := w.proxy(); proxy != nil {
		flags = append(flags, "--proxy-server="+proxy.String())
	}
	cmd := exec.CommandContext(ctx, browser, append(flags, address.String())...)
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home)
	return run(cmd)
}

// proxy is what the node's own client uses for the outside.
func (w *Web) proxy() *url.URL {
	transport, ok := w.host.Web.Transport.(*http.Transport)
	if !ok || transport.Proxy == nil {
		return nil
	}
	proxy, _ := transport.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: "example.com"}})
	return proxy
}
