package retrieval

import (
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolserver/toolserver/node/tool"
)

func rows(t testing.TB, name string) [][]string {
	t.Helper()
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	var table [][]string
	for line := range strings.Lines(string(content)) {
		if !strings.HasPrefix(line, "#") {
			table = append(table, strings.Split(strings.TrimSpace(line), "\t"))
		}
	}
	return table
}

func sampleTools(t testing.TB) []*tool.Tool {
	t.Helper()
	var tools []*tool.Tool
	for _, row := range rows(t, "tools.tsv") {
		schema := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
		for name := range strings.FieldsSeq(strings.Trim(row[3], "-")) {
			schema.Properties[name] = &jsonschema.Schema{Type: "string"}
		}
		tools = append(tools, tool.Dynamic(tool.Spec{Category: row[0], Name: row[1], Description: row[2]}, schema, nil))
	}
	return tools
}

// plainBM25 is the textbook ranking (k1 1.2, b 0.75) over all the text that the
// index sees. Its terms are lower-case words and single Chinese characters.
func plainBM25(tools []*tool.Tool) func(string) []float32 {
	term := regexp.MustCompile(`[a-z0-9]+|\p{Han}`)
	split := func(text string) []string { return term.FindAllString(strings.ToLower(text), -1) }
	counts, lengths, total := map[string]map[int]float64{}, make([]float64, len(tools)), 0.0
	for i, t := range tools {
		for text := range fields(t) {
			for _, w := range split(text) {
				if counts[w] == nil {
					counts[w] = map[int]float64{}
				}
				counts[w][i]++
				lengths[i]++
				total++
			}
		}
	}
	return func(question string) []float32 {
		scores, n := make([]float32, len(tools)), float64(len(tools))
		for _, w := range split(question) {
			holding := float64(len(counts[w]))
			for i, f := range counts[w] {
				scores[i] += float32(math.Log1p((n-holding+0.5)/(holding+0.5)) * f * 2.2 / (f + 1.2*(0.25+0.75*lengths[i]*n/total)))
			}
		}
		return scores
	}
}

// recall counts a language's questions, and those whose tool is in the top k.
func recall(questions [][]string, language string, k int, tools []*tool.Tool, score func(string) []float32) (found, asked int) {
	for _, row := range questions {
		if row[0] != language {
			continue
		}
		asked++
		if slices.ContainsFunc(best(score(row[2]), k), func(i int) bool { return tools[i].Name == row[1] }) {
			found++
		}
	}
	return found, asked
}

func TestRecallBeatsPlainBM25(t *testing.T) {
	tools := sampleTools(t)
	var x index
	x.add(tools)
	baseline := plainBM25(tools)
	for _, set := range []string{"tuning", "heldout"} {
		t.Run(set, func(t *testing.T) {
			questions := rows(t, set+".tsv")
			for _, language := range []string{"en", "zh"} {
				ours, asked := recall(questions, language, 5, tools, x.score)
				plain, _ := recall(questions, language, 5, tools, baseline)
				t.Logf("%s: recall at 5 among %d tools is %d of %d; plain BM25's is %d", language, len(tools), ours, asked, plain)
				if ours <= plain {
					t.Errorf("%s: no better than plain BM25", language)
				}
			}
		})
	}
}
