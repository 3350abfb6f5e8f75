package openai

import (
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTextIsCutAtItsFirstStopHoweverItIsSplit(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		stops := rapid.SliceOfN(rapid.StringMatching(`[abé]{1,4}`), 0, 3).Draw(t, "stops")
		pieces := rapid.SliceOf(rapid.StringMatching(`[abcé]{0,4}`)).Draw(t, "pieces")
		whole := strings.Join(pieces, "")
		want := whole
		for _, stop := range stops {
			if at := strings.Index(whole, stop); at >= 0 && at < len(want) {
				want = whole[:at]
			}
		}
		var got string
		s := stopper{stops: stops, pass: func(text string) { got += text }}
		for _, piece := range pieces {
			s.add(piece)
		}
		if s.flush(); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
