package toolbox

import (
	"fmt"
	"math"
	"math/big"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxExpression = 200

// calculate works out an expression of this grammar as it reads it:
//
//	sum     = product { ("+" | "-") product }
//	product = signed { ("*" | "/" | "//" | "%") signed }
//	signed  = ("+" | "-") signed | atom [ ("**" | "^") signed ]
//	atom    = number | constant | "(" sum ")" | function "(" sum { "," sum } ")"
func calculate(expression string) (any, error) {
	if length := utf8.RuneCountInString(expression); length > maxExpression {
		return nil, fmt.Errorf("the expression has %d characters, past the limit of %d", length, maxExpression)
	}
	p := &parser{all: expression, rest: expression}
	value, err := p.sum()
	if err != nil {
		return nil, err
	}
	if p.skipSpace(); p.rest != "" {
		return nil, p.expected("an operator")
	}
	return value.encode()
}

type parser struct{ all, rest string }

// infix is an operator with the ways to write it.
type infix struct {
	apply operator
	signs []string
}

func (p *parser) sum() (number, error) {
	return p.chain(p.product, infix{add, []string{"+"}}, infix{subtract, []string{"-", "−"}})
}

func (p *parser) product() (number, error) {
	return p.chain(p.signed, infix{multiply, []string{"*", "×"}}, infix{floorDivide, []string{"//"}},
		infix{divide, []string{"/", "÷"}}, infix{modulo, []string{"%"}})
}

// chain reads operands that operators join from left to right.
func (p *parser) chain(operand func() (number, error), operators ...infix) (number, error) {
	left, err := operand()
	for err == nil {
		apply := p.takeOperator(operators)
		if apply == nil {
			break
		}
		var right number
		if right, err = operand(); err == nil {
			left, err = apply(left, right)
		}
	}
	return left, err
}

func (p *parser) signed() (number, error) {
	if p.take("+") {
		return p.signed()
	}
	if p.take("-", "−") {
		value, err := p.signed()
		if err != nil {
			return number{}, err
		}
		return result(new(big.Rat).Neg(value.value), value)
	}
	base, err := p.atom()
	if err != nil || !p.take("**", "^") {
		return base, err
	}
	exponent, err := p.signed()
	if err != nil {
		return number{}, err
	}
	return power(base, exponent)
}

func (p *parser) atom() (number, error) {
	if p.take("(") {
		value, err := p.sum()
		if err == nil && !p.take(")") {
			err = p.expected(`")"`)
		}
		return value, err
	}
	if digits := p.takeNumber(); digits != "" {
		return parseNumber(digits)
	}
	switch name := strings.ToLower(p.takeWhile(isNamePart)); {
	case name == "":
		return number{}, p.expected("a number")
	case name == "pi" || name == "π":
		return fromFloat(math.Pi)
	case name == "e":
		return fromFloat(math.E)
	case isFunction(name):
		return p.call(name)
	default:
		return number{}, fmt.Errorf("unknown name %q; there are pi, e and the functions %s", name, functionNames)
	}
}

func (p *parser) call(name string) (number, error) {
	if !p.take("(") {
		return number{}, p.expected(`"(" after ` + name)
	}
	var arguments []number
	for more := true; more; more = p.take(",") {
		value, err := p.sum()
		if err != nil {
			return number{}, err
		}
		arguments = append(arguments, value)
	}
	if !p.take(")") {
		return number{}, p.expected(`")"`)
	}
	return apply(name, arguments)
}

func (p *parser) skipSpace() { p.takeWhile(unicode.IsSpace) }

// take reads the first of signs that comes next.
func (p *parser) take(signs ...string) (found bool) {
	p.skipSpace()
	for _, sign := range signs {
		if p.rest, found = strings.CutPrefix(p.rest, sign); found {
			break
		}
	}
	return found
}

func (p *parser) takeOperator(operators []infix) operator {
	for _, candidate := range operators {
		if p.take(candidate.signs...) {
			return candidate.apply
		}
	}
	return nil
}

func (p *parser) takeWhile(belongs func(rune) bool) string {
	before := p.rest
	p.rest = strings.TrimLeftFunc(before, belongs)
	return before[:len(before)-len(p.rest)]
}

func (p *parser) takeNumber() string {
	digits := p.takeWhile(func(r rune) bool { return isDigit(r) || r == '.' })
	if digits == "" {
		return ""
	}
	for _, marker := range []string{"e", "e+", "e-", "E", "E+", "E-"} {
		if after, ok := strings.CutPrefix(p.rest, marker); ok && strings.IndexFunc(after, isDigit) == 0 {
			p.rest = after
			return digits + marker + p.takeWhile(isDigit)
		}
	}
	return digits
}

func isDigit(r rune) bool    { return '0' <= r && r <= '9' }
func isNamePart(r rune) bool { return r == '_' || isDigit(r) || unicode.IsLetter(r) }

func (p *parser) expected(what string) error {
	if p.rest == "" {
		return fmt.Errorf("expected %s, but the expression ends", what)
	}
	column := utf8.RuneCountInString(p.all) - utf8.RuneCountInString(p.rest) + 1
	return fmt.Errorf("expected %s at character %d, but found %.20q", what, column, p.rest)
}
