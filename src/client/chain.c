/*-------------------------------------------------------------------------
 *
 * chain.c
 *	  Doubly linked lists whose links are embedded in their members.
 *
 *-------------------------------------------------------------------------
 */
#include "client/chain.h"

void
chain_init(Chain *chain)
{
	chain->head = (ChainLink){&chain->head, &chain->head, NULL};
}

void
chain_append(Chain *chain, ChainLink *link, void *member)
{
	chain_remove(link);
	*link = (ChainLink){chain->head.prev, &chain->head, member};
	link->prev->next = link;
	link->next->prev = link;
}

void
chain_remove(ChainLink *link)
{
	if (!chain_is_linked(link))
		return;
	link->prev->next = link->next;
	link->next->prev = link->prev;
	*link = (ChainLink){0};
}

bool
chain_is_linked(const ChainLink *link)
{
	return link->next != NULL;
}

void *
chain_first(const Chain *chain)
{
	return chain_next(&chain->head);
}

void *
chain_last(const Chain *chain)
{
	return chain_prev(&chain->head);
}

void *
chain_next(const ChainLink *link)
{
	return link->next->member;
}

void *
chain_prev(const ChainLink *link)
{
	return link->prev->member;
}
