/*-------------------------------------------------------------------------
 *
 * names.h
 *	  Finding the types, fields and symbols of a schema by name.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_NAMES_H
#define CODEC_NAMES_H

#include "utils/hsearch.h"

#include "wire/bytes.h"

/* A name is repeated in those of all that it contains, so this bounds memory.
 */
#define MAX_FULL_NAME_SIZE 1000

/* One table serves a whole schema.  A "scope" is any pointer, or NULL. */
extern HTAB *names_create(void);

/* The name is not copied.  Returns false, and adds nothing, if it is taken. */
extern bool names_add(HTAB *names, const void *scope, Bytes name, void *named);

/* NULL if there is none. */
extern void *names_find(HTAB *names, const void *scope, Bytes name);

/* Raises an error if it is too long.  "prefix" may be empty. */
extern char *full_name(const char *prefix, const char *name);

/* Raise the error of a schema that cannot be used. */
extern void schema_is_malformed(const char *format, ...)
	pg_attribute_printf(1, 2) __attribute__((noreturn));

#endif /* CODEC_NAMES_H */
