/*-------------------------------------------------------------------------
 *
 * patterns.c
 *	  The pattern of a subscription.
 *
 * It is stored as a list of normalized patterns, with a comma between each two.
 * Nothing here allocates memory or raises an error.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "store/options.h"
#include "store/patterns.h"

void
patterns_next(const char **list, char pattern[TOPIC_NAME_SIZE])
{
	size_t len = strcspn(*list, ",");

	strlcpy(pattern, *list, Min(len + 1, TOPIC_NAME_SIZE));
	*list = (*list)[len] == ',' ? *list + len + 1 : NULL;
}

static bool
touches(const char *pattern, const char *topic)
{
	char whole[TOPIC_NAME_SIZE];

	topic_of_partition(pattern, whole);
	return pattern_matches_topic(pattern, topic) || strcmp(whole, topic) == 0;
}

static bool
may_overlap(const char *a, const char *b)
{
	size_t a_literal = strcspn(a, WILDCARDS);
	size_t b_literal = strcspn(b, WILDCARDS);

	if (b[b_literal] == '\0')
		return touches(a, b);
	if (a[a_literal] == '\0')
		return touches(b, a);
	return strncmp(a, b, Min(a_literal, b_literal)) == 0;
}

static bool
holds_for_any(const char *list,
			  bool (*test)(const char *pattern, const char *arg),
			  const char *arg)
{
	char pattern[TOPIC_NAME_SIZE];

	while (list != NULL)
	{
		patterns_next(&list, pattern);
		if (test(pattern, arg))
			return true;
	}
	return false;
}

bool
patterns_match(const char *list, const char *topic)
{
	return holds_for_any(list, pattern_matches_topic, topic);
}

bool
patterns_touch(const char *list, const char *topic)
{
	return holds_for_any(list, touches, topic);
}

bool
patterns_may_overlap(const char *list, const char *pattern)
{
	return holds_for_any(list, may_overlap, pattern);
}

void
pattern_namespace(const char *pattern, char name[TOPIC_NAME_SIZE])
{
	const char *scheme_end = strstr(pattern, "://");
	char *end;

	strlcpy(name, scheme_end ? scheme_end + strlen("://") : pattern,
			TOPIC_NAME_SIZE);
	if ((end = strrchr(name, '/')) != NULL)
		*end = '\0';
}
