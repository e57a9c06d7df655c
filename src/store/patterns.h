/*-------------------------------------------------------------------------
 *
 * patterns.h
 *	  The pattern of a subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_PATTERNS_H
#define STORE_PATTERNS_H

#include "wire/address.h"

#define WILDCARDS "*?["

/* Copy the next of a list, and step past it, or to NULL. */
extern void patterns_next(const char **list, char pattern[TOPIC_NAME_SIZE]);

/* "topic" is normalized, and may name a partition. */
extern bool patterns_match(const char *list, const char *topic);

/* Whether they match the topic, or only a partition of it. */
extern bool patterns_touch(const char *list, const char *topic);

/* False only if nothing can match both the list and the pattern. */
extern bool patterns_may_overlap(const char *list, const char *pattern);

extern void pattern_namespace(const char *pattern, char name[TOPIC_NAME_SIZE]);

#endif /* STORE_PATTERNS_H */
