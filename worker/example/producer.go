package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

const bigTenant, smallJobs = "big", 5

var smallTenants = []string{"small-1", "small-2", "small-3", "small-4"}

// customer is a job's payload.
type customer struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
}

// produce enqueues the big tenant's jobs and, behind them, the small ones'. They go
// straight into the CRM's line, and none has a retry to spare. It returns how many there are.
func produce(ctx context.Context, rdb redis.UniversalClient, bigJobs int) (enqueued int, err error) {
	th, err := jobthrottle.New(rdb) // a producer needs no limits
	if err != nil {
		return 0, err
	}
	defer th.Close()
	for _, tenant := range append([]string{bigTenant}, smallTenants...) {
		jobs := smallJobs
		if tenant == bigTenant {
			jobs = bigJobs
		}
		flow := jobthrottle.Flow{Limiter: "example-crm", Key: tenant}
		for range jobs {
			payload, err := json.Marshal(customer{ID: rand.Text(), Tenant: tenant})
			if err == nil {
				_, err = th.Producer().Enqueue(ctx, asynq.NewTask(taskSync, payload), flow, asynq.Queue(queue), asynq.MaxRetry(0))
			}
			if err != nil {
				return enqueued, fmt.Errorf("enqueueing a job: %w", err)
			}
			enqueued++
		}
	}
	return enqueued, nil
}
