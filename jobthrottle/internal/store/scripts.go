package store

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var files embed.FS

// ClockLine is the line by which every script reads Redis's clock. A test can
// replace it to move the clock of a real server.
const ClockLine = "local time, ttl_slack_ms = redis.call('TIME'), 100"

type scripts struct {
	allow, batch, grant, now *redis.Script
	sources                  []string
}

// loadScripts joins the scripts once, since they never change.
var loadScripts = sync.OnceValue(func() *scripts {
	s := &scripts{}
	script := func(source string) *redis.Script {
		s.sources = append(s.sources, source)
		return redis.NewScript(source)
	}
	s.allow = script(join("allow", "clock", "rate/*"))
	s.batch = script(join("batch", "clock", "controls", "bucket", "rate", "replies", "decide", "give_back", "adjust", "expiry",
		"line/*", "algorithm/*", "rate/*", "op/*"))
	s.grant = script(join("grant", "clock", "controls", "bucket", "rate", "line/*", "algorithm/*", "rate/*"))
	s.now = script(join("now", "clock"))
	return s
})

// Sources returns the text of every script.
func Sources() []string { return loadScripts().sources }

// join returns a script: the file main, after a require function that knows the
// files which match the patterns, and the modules of shared.go.
//
// Redis keeps nothing between calls, so every call builds its closures and tables
// anew. A module is therefore built when it is first required, and one that only
// a rare branch needs is required in that branch. An unknown name gives nil.
func join(main string, patterns ...string) string {
	var b strings.Builder
	b.WriteString("local loaded = {}\nlocal function require(name)\nlocal module = loaded[name]\nif module then return module\n")
	add := func(name, text string) {
		fmt.Fprintf(&b, "elseif name == '%s' then module = (function()\n%s\nend)()\n", name, text)
	}
	add("shared", sharedModule())
	add("keys", keysModule())
	for _, pattern := range patterns {
		paths, _ := fs.Glob(files, "lua/"+pattern+".lua")
		for _, path := range paths {
			name := strings.TrimSuffix(strings.TrimPrefix(path, "lua/"), ".lua")
			add(name, source(name))
		}
	}
	b.WriteString("end\nloaded[name] = module\nreturn module\nend\n")
	return b.String() + source(main)
}

func source(name string) string {
	text, err := files.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}
