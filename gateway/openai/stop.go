package openai

import "strings"

// stopper cuts text at its first stop sequence, which the Responses API cannot.
type stopper struct {
	stops []string
	pass  func(string)
	// held is text that may yet turn out to start a stop sequence.
	held    string
	stopped bool
}

func (s *stopper) add(text string) {
	if s.stopped {
		return
	}
	text, s.held = s.held+text, ""
	s.scan(text, false)
}

// flush passes on what was held, once no more text can follow.
func (s *stopper) flush() {
	text := s.held
	s.held = ""
	s.scan(text, true)
}

func (s *stopper) scan(text string, last bool) {
	for i := range len(text) {
		rest, undecided := text[i:], false
		for _, stop := range s.stops {
			s.stopped = s.stopped || strings.HasPrefix(rest, stop)
			undecided = undecided || !last && strings.HasPrefix(stop, rest)
		}
		if s.stopped || undecided {
			if text = text[:i]; !s.stopped {
				s.held = rest
			}
			break
		}
	}
	s.pass(text)
}
