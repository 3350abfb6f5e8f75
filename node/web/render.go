package web

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"time"
)

const (
	// scriptTime is how long a page's timers run, on a clock that skips idle time.
	scriptTime = 8 * time.Second
	// patience is the real time that a page gets to load, and again to settle.
	patience = 6 * time.Second
)

//go:embed snapshot.js
var snapshotScript string

// snapshot is what snapshotScript gives.
type snapshot struct{ URL, HTML string }

// render reads a page in headless Chromium. Its errors can follow "but".
func (w *Web) render(ctx context.Context, address *url.URL, local bool) (page, error) {
	var shot snapshot
	err := w.withBrowser(ctx, local, func(browser *devtools) (err error) {
		shot, err = visit(ctx, browser, address)
		return err
	})
	if err != nil && ctx.Err() != nil {
		return page{}, errors.New("they did not finish within web.timeout")
	} else if err != nil {
		return page{}, err
	}
	final, err := url.Parse(shot.URL)
	if err != nil || !onTheWeb(final) {
		return page{}, errors.New("chromium could not load the page, or the one that its scripts go to")
	}
	p, err := w.readHTML([]byte(clip(shot.HTML, maxPageBytes)), final)
	if len(shot.HTML) > maxPageBytes {
		p.notes = append(p.notes, fmt.Sprintf("The page is cut short at the limit of %d MB.", maxPageBytes>>20))
	}
	return p, err
}

func visit(ctx context.Context, browser *devtools, address *url.URL) (snapshot, error) {
	if err := openTab(browser); err != nil {
		return snapshot{}, err
	}
	var navigation struct{ ErrorText string }
	if err := browser.call("Page.navigate", params{"url": address.String()}, &navigation); err != nil || navigation.ErrorText != "" {
		return snapshot{}, cmp.Or(err, errors.New(navigation.ErrorText))
	}
	// Forget that the blank page loaded.
	clear(browser.seen)
	if err := settle(ctx, browser); err != nil {
		return snapshot{}, err
	}
	var evaluation struct{ Result struct{ Value snapshot } }
	err := browser.call("Runtime.evaluate", params{"expression": snapshotScript, "returnByValue": true}, &evaluation)
	return evaluation.Result.Value, err
}

func openTab(browser *devtools) error {
	var tab struct{ TargetID, SessionID string }
	if err := browser.call("Target.createTarget", params{"url": "about:blank"}, &tab); err != nil {
		return err
	}
	if err := browser.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab); err != nil {
		return err
	}
	browser.session = tab.SessionID
	return browser.call("Page.enable", params{}, nil)
}

// settle waits until the page has loaded and its timers and requests are done.
func settle(ctx context.Context, browser *devtools) error {
	deadline, _ := ctx.Deadline()
	wait := min(patience, time.Until(deadline)/4)
	browser.await("Page.loadEventFired", wait)
	// A request that stays open, such as a live feed, stops the first kind of clock for good.
	for _, policy := range []string{"pauseIfNetworkFetchesPending", "advance"} {
		err := browser.call("Emulation.setVirtualTimePolicy", params{"policy": policy, "budget": scriptTime.Milliseconds()}, nil)
		if err != nil || browser.await("Emulation.virtualTimeBudgetExpired", wait) {
			return err
		}
	}
	return nil
}
