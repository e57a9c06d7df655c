/*-------------------------------------------------------------------------
 *
 * chain.h
 *	  Doubly linked lists whose links are embedded in their members.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_CHAIN_H
#define CLIENT_CHAIN_H

#include <stdbool.h>
#include <stddef.h>

/* All zeroes is a link that is in no chain. */
typedef struct Link
{
	struct Link *prev;
	struct Link *next;
	void *member;
} Link;

/* A ring through a head, which has no member.  It needs chain_init(). */
typedef struct Chain
{
	Link head;
} Chain;

extern void chain_init(Chain *chain);

/* The link first leaves whatever chain it was in. */
extern void chain_append(Chain *chain, Link *link, void *member);
extern void chain_remove(Link *link);
extern bool chain_is_linked(const Link *link);

/* These return a member, or NULL at the end. */
extern void *chain_first(const Chain *chain);
extern void *chain_last(const Chain *chain);
extern void *chain_next(const Link *link);
extern void *chain_prev(const Link *link);

#endif /* CLIENT_CHAIN_H */
