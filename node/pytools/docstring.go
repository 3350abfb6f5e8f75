package pytools

import (
	"slices"
	"strings"
	"unicode"
)

// docstring is what a Python docstring says of a function.
type docstring struct {
	description string
	params      []*docParam
}

type docParam struct {
	name, kind, description string
	optional                bool
}

// docParser reads reST fields (":param integer? n: how many") and Google's
// Args section ("n (int, optional): how many").
type docParser struct {
	prose  []string
	order  []*docParam
	byName map[string]*docParam
	texts  map[*docParam][]string
}

func parseDocstring(text string) docstring {
	p := docParser{byName: map[string]*docParam{}, texts: map[*docParam][]string{}}
	for lines := strings.Split(text, "\n"); len(lines) > 0; {
		line := strings.TrimSpace(lines[0])
		n := 1
		switch {
		case isField(line):
			// A field's text runs on to a blank line or the next field, indented or not.
			for n < len(lines) && strings.TrimSpace(lines[n]) != "" && !isField(strings.TrimSpace(lines[n])) {
				n++
			}
			p.field(strings.Join(lines[:n], " "))
		case slices.Contains([]string{"args:", "arguments:", "parameters:", "params:"}, strings.ToLower(line)):
			n = blockLength(lines)
			if n == 1 { // Python has taken the indent off, as when the docstring starts here
				for n < len(lines) && strings.TrimSpace(lines[n]) != "" && !isField(strings.TrimSpace(lines[n])) {
					n++
				}
			}
			p.section(lines[1:n])
		default:
			p.prose = append(p.prose, strings.TrimRightFunc(lines[0], unicode.IsSpace))
		}
		lines = lines[n:]
	}
	for _, param := range p.order {
		param.description = strings.Join(p.texts[param], " ")
	}
	return docstring{strings.TrimSpace(strings.Join(p.prose, "\n")), p.order}
}

func isField(line string) bool {
	head, _, closed := strings.Cut(strings.TrimPrefix(line, ":"), ":")
	words := strings.Fields(head)
	return strings.HasPrefix(line, ":") && closed && len(words) > 0 &&
		slices.Contains([]string{"param", "parameter", "arg", "argument", "type", "return", "returns", "rtype", "raise", "raises"}, strings.ToLower(words[0]))
}

// blockLength counts the first line and the deeper ones under it.
func blockLength(lines []string) int {
	indent := func(line string) int { return len(line) - len(strings.TrimLeftFunc(line, unicode.IsSpace)) }
	n, depth := 1, indent(lines[0])
	for i := 1; i < len(lines); i++ {
		if strings.TrimSpace(lines[i]) == "" {
			continue
		}
		if indent(lines[i]) <= depth {
			break
		}
		n = i + 1
	}
	return n
}

func (p *docParser) field(field string) {
	head, body, _ := strings.Cut(strings.TrimSpace(field)[1:], ":")
	words := strings.Fields(head)
	last := len(words) - 1
	switch tag := strings.ToLower(words[0]); {
	case tag == "return" || tag == "returns":
		p.prose = append(p.prose, "Returns: "+strings.Join(strings.Fields(body), " "))
	case last == 0 || strings.HasPrefix(tag, "r"):
	case tag == "type":
		p.add(words[last], body, "")
	default:
		p.add(words[last], strings.Join(words[1:last], " "), body)
	}
}

func (p *docParser) section(lines []string) {
	for len(lines) > 0 {
		n := 1
		if strings.TrimSpace(lines[0]) != "" {
			n = blockLength(lines)
		}
		if head, body, ok := strings.Cut(strings.Join(lines[:n], " "), ":"); ok {
			name, kind, _ := strings.Cut(head, "(")
			p.add(strings.TrimSpace(name), strings.TrimSuffix(strings.TrimSpace(kind), ")"), body)
		}
		lines = lines[n:]
	}
}

func (p *docParser) add(name, kind, description string) {
	name, nameMarked := strings.CutSuffix(name, "?")
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		return
	}
	param := p.byName[name]
	if param == nil {
		param = &docParam{name: name}
		p.byName[name], p.order = param, append(p.order, param)
	}
	kind, kindMarked := strings.CutSuffix(strings.ToLower(strings.Join(strings.Fields(kind), "")), "?")
	kind, saysOptional := strings.CutSuffix(kind, "optional")
	if inner, ok := strings.CutPrefix(kind, "optional["); ok {
		kind, saysOptional = strings.TrimSuffix(inner, "]"), true
	}
	if kind = strings.TrimSuffix(kind, ","); kind != "" {
		param.kind = kind
	}
	param.optional = param.optional || nameMarked || kindMarked || saysOptional
	p.texts[param] = append(p.texts[param], strings.Fields(description)...)
}
