package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// leadBytes leaves room for the title in the 8,000 characters that XAgent reads.
	leadBytes = 7000
	gapMark   = "\n[...]\n"
	linksMark = "\n\nLinks:"
)

// compose gives a page's text and links in at most limit bytes.
func compose(p page, goals string, limit int) string {
	var top string
	if p.title != "" {
		top = p.title + "\n\n"
	}
	for _, note := range p.notes {
		top += "[" + note + "]\n\n"
	}
	top = clip(top, limit/3)
	wanted := newGoals(goals)
	bottom := matchingLines(p.elsewhere, wanted, min(limit/10, passageBytes)) + listLinks(p.links, wanted, limit/5)
	return top + fit(cmp.Or(p.text, "[The page has no text.]"), wanted, limit-len(top)-len(bottom)) + bottom
}

// matchingLines keeps what the goals ask for of a page's margins, such as an
// address in its footer.
func matchingLines(lines []string, wanted goals, room int) string {
	passages := make([]passage, len(lines))
	for i, line := range lines {
		passages[i].text = "\n" + clip(line, room/2)
	}
	const heading = "\n\n[Elsewhere on the page:]"
	text := ""
	for _, i := range slices.Sorted(slices.Values(pick(passages, wanted.rank(passages), room-len(heading)))) {
		text = cmp.Or(text, heading) + passages[i].text
	}
	return text
}

// fit gives all of a text that fits, and else the passages that match the
// goals, with as much of its start as there is room for.
func fit(text string, wanted goals, room int) string {
	if len(text) <= room && utf8.RuneCountInString(text) <= leadBytes {
		return text
	}
	passages := split(text, min(passageBytes, room/4))
	ranked := wanted.rank(passages)
	var lead string
	if best := pick(passages, ranked, leadBytes); room > 2*leadBytes && len(best) > 0 && passages[slices.Max(best)].end > leadBytes {
		lead = "[The parts that best match the goals:]\n" + join(passages, best) + "\n\n[The page from its start:]\n"
	}
	if len(lead)+len(text) <= room {
		return lead + text
	}
	order := ranked
	for i := range passages {
		order = append(order, i)
	}
	const note = "\n[%d of the page's %d bytes are left out. Browse it again with other goals_to_browse to see other parts.]"
	kept := pick(passages, order, room-len(lead)-len(fmt.Sprintf(note, len(text), len(text))))
	left := len(text)
	for _, i := range kept {
		left -= len(passages[i].text)
	}
	return lead + join(passages, kept) + fmt.Sprintf(note, left, len(text))
}

// pick takes passages in the order given until one no longer fits.
func pick(passages []passage, order []int, room int) []int {
	var picked []int
	for _, i := range order {
		if slices.Contains(picked, i) {
			continue
		}
		if room -= len(passages[i].text) + len(gapMark); room < 0 {
			break
		}
		picked = append(picked, i)
	}
	return picked
}

// join gives passages in the page's order, and marks the gaps before them.
func join(passages []passage, picked []int) string {
	var out strings.Builder
	next := 0
	for _, i := range slices.Sorted(slices.Values(picked)) {
		if i != next {
			out.WriteString(gapMark)
		}
		out.WriteString(passages[i].text)
		next = i + 1
	}
	return strings.Trim(out.String(), "\n")
}

// listLinks keeps the links that match the goals when not all fit.
func listLinks(links []link, wanted goals, room int) string {
	if len(links) == 0 {
		return linksMark + "\n(none)"
	}
	lines := make([]passage, len(links))
	for i, l := range links {
		lines[i].text = "\n" + l.url
		if l.text != "" {
			lines[i].text = "\n" + l.text + " (" + l.url + ")"
		}
	}
	const note = "\n[%d more links are left out.]"
	room -= len(linksMark) + len(fmt.Sprintf(note, len(links)))
	order := wanted.rank(lines)
	for i := range lines {
		order = append(order, i)
	}
	kept := make([]bool, len(lines))
	for _, i := range order {
		if !kept[i] && len(lines[i].text) <= room {
			kept[i], room = true, room-len(lines[i].text)
		}
	}
	var out strings.Builder
	out.WriteString(linksMark)
	left := 0
	for i, line := range lines {
		if kept[i] {
			out.WriteString(line.text)
		} else {
			left++
		}
	}
	if left > 0 {
		fmt.Fprintf(&out, note, left)
	}
	return out.String()
}
