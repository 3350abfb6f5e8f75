package rapidapi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolserver/toolserver/protocol"
)

var sample = catalogue{
	"rapi_sky_cast_v2_daily_forecast": {
		toolName: "sky_cast_v2", apiName: "daily_forecast",
		CatalogueAPI: protocol.CatalogueAPI{
			Name: "rapi_sky_cast_v2_daily_forecast", Category: "Weather", Description: "Météo data for 天气 apps.",
			Parameters: []protocol.CatalogueParameter{
				{Name: "lat", Type: "number", Description: "Latitude. defaults to 48.85", Required: true},
				{Name: "day", Type: "string", Description: "(YYYY-MM-DD)", Required: true},
				{Name: "unit system", Type: "string", Description: "One of: metric, imperial defaults to metric"},
				{Name: "filter:hourly", Type: "boolean", Description: "It's '''quoted'''."},
				{Name: "near", Type: "string", Description: "(latitude, longitude) A point."},
				{Name: "fields", Type: "array"},
			},
		},
	},
	"rapi_sky_cast_v2_is_id": {
		toolName: "sky_cast_v2", apiName: "is_id",
		CatalogueAPI: protocol.CatalogueAPI{Name: "rapi_sky_cast_v2_is_id", Category: "Weather", Description: "Météo data for 天气 apps."},
	},
}

func loadText(t *testing.T, content string) (catalogue, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "apis.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return load(Settings{RawFile: path}, "elsewhere")
}

func TestBothFormsGiveOneCatalogueHoweverSaved(t *testing.T) {
	for _, name := range []string{"raw.json", "infos.json"} {
		content, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		text := string(content)
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for form, saved := range map[string]string{
			"clean":          text,
			"BOM":            "\ufeff" + text,
			"CRLF":           "\r\n" + strings.ReplaceAll(text, "\n", "\r\n"),
			"CRLF in values": strings.ReplaceAll(text, `\n`, `\r\n`),
			"UTF-16":         wide,
		} {
			got, err := loadText(t, saved)
			if diff := cmp.Diff(sample, got, cmp.AllowUnexported(api{})); err != nil || diff != "" {
				t.Errorf("%s, %s: %v\n%s", name, form, err, diff)
			}
		}
	}
}

func TestAnAPIsOwnDescriptionComesFirst(t *testing.T) {
	got, err := loadText(t, `[{"category":"c","tool_name":"t","tool_description":"All.","api_list":[{"name":"查 询","description":"One."}]}]`)
	if err != nil || got["rapi_t_查_询"].Description != "One. All." {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestABrokenCatalogueNamesItsFault(t *testing.T) {
	for content, want := range map[string]string{
		"":                              "line 1: not valid JSON",
		"[\n{},\n]":                     "line 3: not valid JSON",
		"[]":                            "holds no API",
		"null":                          "holds no API",
		`"text"`:                        "a catalogue is a list",
		"[{\n\"api_list\":3}]":          "line 2: unexpected api_list number",
		`[{"tool_name":"t"}]`:           `tool 1 ("t") needs`,
		"[{\"tool_name\":\"caf\xe9\"}]": "UTF-8",
		`[{"category":"c","tool_name":"t","api_list":[{}]}]`:                   `API 1 of the tool "t" has no name`,
		`{"a":{"category":"c","tool_name":"t","api_name":"a","code":"pass"}}`:  `"a": its code has no docstring`,
		`{"a":{"category":"c","tool_name":"t","api_name":"a","code":"'''hm"}}`: `"a": its code has no docstring`,
		`{"a":{"category":"c","code":"''''''"}}`:                               `"a" needs`,
	} {
		if _, err := loadText(t, content); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "apis.json") {
			t.Errorf("%q: got %v, want the file's name and %q", content, err, want)
		}
	}
}

func TestWhichFileIsRead(t *testing.T) {
	if _, err := load(Settings{InfosFile: "infos.json", RawFile: "../catalogue.go"}, "testdata"); err != nil {
		t.Errorf("api_infos_json does not win: %v", err)
	}
	if _, err := load(Settings{InfosFile: "absent.json", RawFile: "./raw.json"}, "testdata"); err != nil {
		t.Errorf("api_raw_json does not stand in: %v", err)
	}
	if _, err := load(Settings{InfosFile: "a.json", RawFile: "b.json"}, "testdata"); err == nil || !strings.Contains(err.Error(), "a.json or testdata") {
		t.Errorf("with neither file: %v", err)
	}
}

func FuzzDocstring(f *testing.F) {
	for _, seed := range []string{"", "'''", `""":param a"""`, "'''x\n:param DATE (a)? b c: d\n:param  e:'''", "''':param a b:\n:param a b: c'''"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, code string) {
		var a api
		if a.readDocstring(code) != nil {
			return
		}
		seen := map[string]bool{"": true}
		for _, p := range a.Parameters {
			if seen[p.Name] || !strings.Contains(code, p.Name) || schemaType(p.Type) != p.Type {
				t.Errorf("%q gave %+v", code, p)
			}
			seen[p.Name] = true
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`[{"category":"c","tool_name":"t","api_list":[{"name":"a","optional_parameters":[{"name":"p","default":[1]}]}]}]`))
	f.Add([]byte(`{"a":{"category":"c","tool_name":"t","api_name":"a","code":"'''x'''"}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if apis, err := parse(content); (err == nil) == (len(apis) == 0) {
			t.Errorf("%q gave %d APIs and %v", content, len(apis), err)
		}
	})
}
