package search

import (
	"fmt"
	"strings"

	"golang.org/x/text/language"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// query is a node's request, checked.
type query struct {
	text  string
	count int
	// language and country are as in en-US. Both are set, or neither.
	language, country string
}

func parseQuery(request protocol.SearchRequest) (query, error) {
	q := query{text: strings.TrimSpace(request.Query), count: request.Count}
	if q.text == "" || len(q.text) > maxQueryBytes {
		return q, httpjson.Invalid("query", "value_error", fmt.Sprintf("must have 1 to %d bytes", maxQueryBytes))
	}
	if q.count < 1 || q.count > protocol.MaxSearchResults {
		return q, httpjson.Invalid("count", "value_error", fmt.Sprintf("must be from 1 to %d", protocol.MaxSearchResults))
	}
	region := strings.TrimSpace(request.Region)
	if region == "" || strings.EqualFold(region, "wt-wt") { // DuckDuckGo's "no region"
		return q, nil
	}
	tag, err := parseRegion(region)
	if err != nil {
		return q, httpjson.Invalid("region", "value_error", fmt.Sprintf("%.40q is not a language and a country, such as en-US or zh-CN", region))
	}
	base, _ := tag.Base()
	country, _ := tag.Region()
	q.language, q.country = base.String(), country.Canonicalize().String()
	return q, nil
}

// parseRegion also takes what models write for en-US: US, and DuckDuckGo's us-en.
func parseRegion(region string) (language.Tag, error) {
	if tag, err := language.Parse(region); err == nil && (len(region) > 2 || region != strings.ToUpper(region)) {
		if country, _ := tag.Region(); country.IsCountry() {
			return tag, nil
		}
	}
	country, spoken, found := strings.Cut(region, "-")
	if !found {
		spoken = "und"
	}
	return language.Parse(spoken + "-" + country)
}

func (q query) market() string { return q.language + "-" + q.country }
