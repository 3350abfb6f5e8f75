module github.com/toolserver/toolserver/e2e

go 1.26.0
