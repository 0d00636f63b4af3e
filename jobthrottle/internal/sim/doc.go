// Package sim has only tests: a seeded simulation of a fleet of workers.
//
// It runs the real middleware, attempts, waker, feed and Lua under real asynq
// servers, but one step at a time, on a clock that jumps from event to event. A
// seed chooses the limiters, the jobs, the mishaps and the order of the steps.
// Only the library's random delays and its measure of a round trip are not the seed's.
//
//	go test ./jobthrottle/internal/sim -sim.for 10m   # fresh seeds
//	go test ./jobthrottle/internal/sim -sim.seed 7 -v # one seed, with its story
//
// Two more flags make a run harsher. With -sim.races, visits to two gates overlap.
// With -sim.nets, jobs in line come back by their own delays, which can still cost
// a job its place.
//
// scene_test.go draws a scene, moves_test.go has what can happen to it,
// world_test.go and worker_test.go take the steps, and promises_test.go judges them.
package sim
