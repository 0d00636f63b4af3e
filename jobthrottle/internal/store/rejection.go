package store

import (
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Rejection says in a few words why a call failed although Redis is up and
// answering. Waiting does not cure such a failure: someone has to look at it.
type Rejection string

// The rejections. Each can open a sentence.
const (
	Denied       Rejection = "Redis denied access"
	WrongType    Rejection = "Redis holds a key of the wrong type"
	Unsupported  Rejection = "Redis lacks a command"
	ScriptFailed Rejection = "Redis script failed"
	Unreadable   Rejection = "Redis holds unexpected data"
)

// Rejected returns the rejection that err is, or "" if err is nil or an outage:
// a Redis that is unreachable, silent, loading, full, busy or failing over.
func Rejected(err error) Rejection {
	if errors.Is(err, ErrReply) {
		return Unreadable
	}
	var reply redis.Error
	if !errors.As(err, &reply) {
		return ""
	}
	// Before Redis 7, and in miniredis, a script wraps a command's error in its
	// own, so the code can stand anywhere in the text.
	says := func(words ...string) bool {
		for _, word := range words {
			if strings.Contains(reply.Error(), word) {
				return true
			}
		}
		return false
	}
	switch {
	case says("OOM ", "READONLY ", "MISCONF ", "NOREPLICAS ", "LOADING ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "BUSY ", "cluster is down"):
		return ""
	case says("NOPERM ", "NOAUTH ", "WRONGPASS ", "ACL failure", "The user executing the script"):
		return Denied
	case says("WRONGTYPE "):
		return WrongType
	case says("unknown command", "Unknown Redis command"):
		return Unsupported
	case says("user_script", "Error running script", "Error compiling script"):
		return ScriptFailed
	}
	return ""
}
