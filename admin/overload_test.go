package admin_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestStatusShowsAnOverloadAndItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const loud = `<b>"loud"</b>`
		s := newService(t, "")
		well := []string{"budget.limit", "64", "budget.max_concurrent", "64", "tenants", "[]", "tenant_breakers", "0"}
		s.get("/status").has(well...)

		stop := s.crowd(t, loud)
		time.Sleep(20 * time.Second)
		status := s.get("/status")
		stop()
		status.has("budget.max_concurrent", "64", "tenant_breakers", "1",
			"tenants.0.name", loud, "tenants.0.breaker_open", "false", "tenants.1.name", "broken", "tenants.1.breaker_open", "true")
		if limit, _ := strconv.Atoi(status.field("budget.limit")); limit < 1 || limit >= 64 {
			t.Errorf("the limit is %d", limit)
		}

		time.Sleep(5 * time.Minute)
		s.get("/status").has(well...)
	})
}
