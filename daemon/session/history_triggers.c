#include "session/history_triggers.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "config.h"
#include "log.h"
#include "session/history_dump.h"
#include "session/history_saver.h"

struct history_triggers {
	struct history *history;
	struct alarms *alarms;
	uint64_t fired_ns;
	struct dump *dump; /* while one is being saved */
	struct saver *saver;
};

int history_triggers_new(struct history *history, struct alarms *alarms, struct history_triggers **ret)
{
	struct history_triggers *triggers = malloc(sizeof(*triggers));
	if (!triggers)
		return -ENOMEM;

	*triggers = (struct history_triggers){ .history = history, .alarms = alarms };
	*ret = triggers;
	return 0;
}

static void let_go(struct history_triggers *triggers)
{
	dump_free(MOVE(triggers->dump));
	saver_free(MOVE(triggers->saver));
}

void history_triggers_free(struct history_triggers *triggers)
{
	if (triggers)
		let_go(triggers);
	free(triggers);
}

void history_triggers_configure(struct history_triggers *triggers)
{
	const struct config_history *config = &config_current()->history;

	alarms_arm(triggers->alarms, config->enabled && config->uninterruptible_ns > 0);
}

static void on_dump_changed(void *userdata)
{
	struct history_triggers *triggers = userdata;
	const struct error *failure = dump_failure(triggers->dump);
	bool last = false;
	const struct buffer *chunk = dump_peek_chunk(triggers->dump, &last);

	if (!chunk && !failure)
		return;

	int r = chunk ? saver_add(triggers->saver, chunk) : -EIO;
	if (r == 0 && !last) {
		dump_pop_chunk(triggers->dump);
		return;
	}
	if (r == 0)
		r = saver_start(&triggers->saver);
	if (r < 0)
		log_error("cannot save the history: %s", failure ? failure->cause : strerror(-r));
	let_go(triggers);
}

static void fire(struct history_triggers *triggers, const char *kind, const char *reason)
{
	const struct config_history *config = &config_current()->history;
	const struct dump_request request = { .viewer.privileged = true,
					      .target = &(struct target){ .kind = TARGET_ALL },
					      .last_ns = config->save_last_ns,
					      .kernel_frames = true,
					      .changed = on_dump_changed,
					      .userdata = triggers };
	struct error error = { 0 };

	triggers->fired_ns = clock_now_ns();
	int r = saver_new(kind, reason, config->max_saved_bytes, &triggers->saver)
			?: dump_new(triggers->history, &request, &triggers->dump, &error);
	if (r < 0) {
		log_error("%s, but the history cannot be saved: %s", reason,
			  error.name ? error.cause : strerror(-r));
		let_go(triggers);
	}
}

/* What happens while it must wait is saved afterwards, if it still lasts. */
void history_triggers_check(struct history_triggers *triggers)
{
	const struct config_history *config = &config_current()->history;
	char reason[SAVER_REASON_BYTES];

	if (triggers->dump || saver_is_busy() ||
	    (triggers->fired_ns && clock_now_ns() - triggers->fired_ns < config->save_interval_ns))
		return;

	const uint32_t stuck = config->uninterruptible_ns
				       ? alarms_take_stuck(triggers->alarms, config->uninterruptible_ns)
				       : 0;
	if (stuck) {
		snprintf(reason, sizeof(reason), "thread %u has been in uninterruptible sleep for %g s",
			 stuck, (double)config->uninterruptible_ns / NS_PER_SECOND);
		fire(triggers, "uninterruptible", reason);
	}
}
