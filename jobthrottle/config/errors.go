package config

import (
	"errors"
	"fmt"
	"strings"
)

// ErrInvalid matches every [*Error].
var ErrInvalid = errors.New("config: invalid file")

// Error has the mistakes in a file.
type Error struct {
	File string
	// Problems has up to 100 of them, in the order of their lines.
	Problems []Problem
	// More says that there may be others.
	More bool
}

// Problem is one mistake.
type Problem struct {
	// Line counts from 1.
	Line int
	// Message says what is wrong, and the likely fix.
	Message string
}

// Error returns a line of the form "file:line: message" for each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = fmt.Sprintf("%s:%d: %s", e.File, p.Line, p.Message)
	}
	if e.More {
		lines = append(lines, e.File+": there may be more problems than these")
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns [ErrInvalid].
func (e *Error) Unwrap() error { return ErrInvalid }
