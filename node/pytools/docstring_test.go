package pytools

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var docstrings = map[string]docstring{
	"": {},
	"Adds.\n\nExample:\n    add(1)\n:param integer? n: how many: all\n    of them\nor fewer\n:raises ValueError: never\n\nMore.": {
		"Adds.\n\nExample:\n    add(1)\n\nMore.", []*docParam{{"n", "integer", "how many: all of them or fewer", true}},
	},
	":param n: how many\r\n:type n: int, optional\r\n:PARAM Dict[str, int] m?:\r\n:return: the sum": {
		"Returns: the sum", []*docParam{{"n", "int", "how many", true}, {"m", "dict[str,int]", "", true}},
	},
	"Finds.\n\nArgs:\n    query (str): what\n        to find: words\n\n    k (Optional[int]): 多少\n    *rest: ignored\n\nReturns:\n    Hits.": {
		"Finds.\n\n\nReturns:\n    Hits.", []*docParam{{"query", "str", "what to find: words", false}, {"k", "int", "多少", true}},
	},
	"Args:\nn: how many":        {"", []*docParam{{"n", "", "how many", false}}},
	":-) a smile\n:param: none": {":-) a smile", nil},
}

func TestParseDocstring(t *testing.T) {
	for text, want := range docstrings {
		if diff := cmp.Diff(want, parseDocstring(text), cmp.AllowUnexported(docstring{}, docParam{})); diff != "" {
			t.Errorf("%q:\n%s", text, diff)
		}
	}
}

func TestDocstringTypes(t *testing.T) {
	for kind, want := range map[string]string{
		"float":     `{"type":"number"}`,
		"List[str]": `{"type":"array","items":{"type":"string"}}`,
		"integer[]": `{"type":"array","items":{"type":"integer"}}`,
		"array":     `{"type":"array","items":{"description":"Any value."}}`,
		"DataFrame": `{"description":"Any value."}`,
	} {
		_, schema := function{Doc: ":param " + kind + " x:", Parameters: []parameter{{Name: "x"}}}.describe()
		if got, err := json.Marshal(schema.Properties["x"]); err != nil || string(got) != want {
			t.Errorf("%s gave %s, want %s: %v", kind, got, want, err)
		}
	}
}

func FuzzDocstring(f *testing.F) {
	for text := range docstrings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		description, schema := function{Name: "f", Doc: text, Parameters: []parameter{{Name: "n"}}, TakesAny: true}.describe()
		if _, err := json.Marshal(schema); err != nil || description == "" || schema.Properties["n"] == nil {
			t.Fatalf("%q, %v: %v", description, schema, err)
		}
		if _, err := schema.Resolve(nil); err != nil {
			t.Fatal(err)
		}
		for i, name := range schema.Required {
			if schema.Properties[name] == nil || slices.Index(schema.Required, name) != i {
				t.Fatalf("required is %q", schema.Required)
			}
		}
	})
}
