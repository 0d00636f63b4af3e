limiters:
  example-crm: 20/s # the API's quota, for all workers together
  example-crm-slots: 3 at once # its connections

circuits:
  example-crm:
    failures: 5
    decay: 2s
    free_retries: 10m # the outage spends none of a job's retries

tasks:
  "crm:":
    circuit: example-crm
    limiter: [example-crm, example-crm-slots]
    key: payload.tenant # tenants take turns
