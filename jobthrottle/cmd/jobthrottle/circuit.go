package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

func (a *app) openCommand() *cobra.Command {
	var k key
	var reason string
	var length span
	cmd := &cobra.Command{
		Use:     "open CIRCUIT",
		Short:   "Open a circuit, so that its jobs wait",
		Long:    "Open a circuit, so that its jobs wait. When the time is over, a probe closes or reopens it as usual.",
		Example: `  jobthrottle open crm-api --for 20m --reason "their outage"`,
		Args:    between(1, 1),
		RunE: a.connected(func(ctx context.Context, c *connection, args []string) error {
			if err := c.Admin().OpenCircuit(ctx, args[0], string(k), time.Duration(length), reason); err != nil {
				return err
			}
			how := "for " + length.String()
			switch time.Duration(length) {
			case 0:
				how = "for its decay"
			case jobthrottle.Forever:
				how = "until it is closed"
			}
			a.sayf("Opened %s %s.", k.of("circuit", args[0]), how)
			if k != "" {
				a.sayf("That holds jobs only if the workers split this circuit by key.")
			}
			return nil
		}),
	}
	cmd.Flags().Var(&k, "key", "only for this key of a split circuit")
	cmd.Flags().Var(&length, "for", "how long, such as 30m or forever; the circuit's decay if unset")
	cmd.Flags().StringVar(&reason, "reason", "", "the `text` that is shown as the last cause")
	return cmd
}

func (a *app) closeCommand() *cobra.Command {
	var k key
	cmd := &cobra.Command{
		Use:   "close CIRCUIT",
		Short: "Close a circuit and clear its failures",
		Args:  between(1, 1),
		RunE: a.connected(func(ctx context.Context, c *connection, args []string) error {
			if err := c.Admin().CloseCircuit(ctx, args[0], string(k)); err != nil {
				return err
			}
			a.sayf("Closed %s.", k.of("circuit", args[0]))
			return nil
		}),
	}
	cmd.Flags().Var(&k, "key", "only for this key")
	return cmd
}

// policyRows lists the circuits that have further settings.
func policyRows(circuits []jobthrottle.CircuitStatus) [][]string {
	rows := [][]string{{"CIRCUIT", "SETTINGS"}}
	for _, s := range circuits {
		if text := s.Policy.String(); text != "" {
			rows = append(rows, []string{word(s.Name), text})
		}
	}
	return rows
}

type policyJSON struct {
	Ratio      float64 `json:"ratio,omitempty"`
	Slow       float64 `json:"slow_seconds,omitempty"`
	Probes     int     `json:"probes,omitempty"`
	MaxDecay   float64 `json:"max_decay_seconds,omitempty"`
	MaxWait    float64 `json:"max_wait_seconds,omitempty"`
	MaxWaiting int     `json:"max_waiting,omitempty"`
}

func newPolicyJSON(p jobthrottle.CircuitPolicy) policyJSON {
	return policyJSON{p.Ratio, p.Slow.Seconds(), p.Probes, p.MaxDecay.Seconds(), p.MaxWait.Seconds(), p.MaxWaiting}
}
