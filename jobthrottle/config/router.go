package config

import (
	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// router finds a task type's middleware. It is immutable.
type router struct {
	routes  map[pattern][]asynq.MiddlewareFunc
	longest int // of the patterns' texts
}

// newRouter needs f's limiters to be defined on th. The middleware constructors
// do not panic, since parse has refused every value that they would.
func newRouter(th *jobthrottle.Throttler, f *file) *router {
	circuits := make(map[string]asynq.MiddlewareFunc, len(f.circuits))
	for name, c := range f.circuits {
		circuits[name] = c.middleware(th, name)
	}
	r := &router{routes: make(map[pattern][]asynq.MiddlewareFunc, len(f.bindings))}
	for _, b := range f.bindings {
		// Circuits are outermost, so that an open one takes no permits.
		var middleware []asynq.MiddlewareFunc
		for _, name := range b.circuits {
			middleware = append(middleware, circuits[name])
		}
		for _, u := range b.limiters {
			middleware = append(middleware, u.middleware(th))
		}
		r.routes[b.pattern], r.longest = middleware, max(r.longest, len(b.text))
	}
	return r
}

// match prefers an exact pattern, and then the longest prefix.
func (r *router) match(taskType string) []asynq.MiddlewareFunc {
	middleware, ok := r.routes[pattern{taskType, true}]
	for n := min(len(taskType), r.longest); !ok && n >= 0; n-- {
		middleware, ok = r.routes[pattern{text: taskType[:n]}]
	}
	return middleware
}
