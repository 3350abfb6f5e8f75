package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strings"

	"github.com/caarlos0/env/v11"
	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// LoadDotEnv adds a .env file's variables to the environment, whose own values
// win. The file need not exist.
func LoadDotEnv(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	// A Python virtual environment often has this name.
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil
	}
	variables, err := godotenv.Parse(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if _, nameless := variables[""]; err != nil || nameless {
		// The parser's message quotes the rest of the file, keys and all.
		return fmt.Errorf("%s: a line is not NAME=value, or a quote is not closed", path)
	}
	for name, value := range variables {
		if os.Getenv(name) == "" && value != "" {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("%s: %s: %w", path, name, err)
			}
		}
	}
	return nil
}

// FromEnv sets the fields whose env tag names a variable that is not empty.
// Lists are separated by commas.
func FromEnv(into any) error {
	err := env.Parse(into)
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		return fmt.Errorf("the variable %s: %w", variableOf(reflect.TypeOf(into).Elem(), bad.Name), bad.Err)
	}
	return err
}

// variableOf finds the variables that fill fields of that name.
func variableOf(t reflect.Type, fieldName string) string {
	var names []string
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("env"), ",")
		if field.Name == fieldName && os.Getenv(name) != "" {
			names = append(names, name)
		} else if field.Type.Kind() == reflect.Struct {
			if inner := variableOf(field.Type, fieldName); inner != "" {
				names = append(names, inner)
			}
		}
	}
	return strings.Join(names, " or ")
}
