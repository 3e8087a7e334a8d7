/* Nodes in order of their keys, and equal ones in order of insertion. Most come in order, and those
 * are only linked into a list. The rest go into a tree. */
#ifndef ROTA_BATCH_QUEUE_H
#define ROTA_BATCH_QUEUE_H

#include "base/tree.h"

/* Zero it to start. A node in the list is its own parent, and its children are its neighbours. */
typedef struct rota_queue {
    rota_tree_node *first, *last;
    rota_tree others;
} rota_queue;

static inline void rota_queue_insert(rota_queue *queue, rota_tree_node *node, uint64_t key) {
    rota_tree_node *last = queue->last;
    if ((last && key < last->key) || (queue->others.last && key <= queue->others.last->key)) {
        rota_tree_insert(&queue->others, node, key);
        return;
    }
    *node = (rota_tree_node){key, {last, NULL}, node};
    queue->last = *(last ? &last->children[1] : &queue->first) = node;
}

static inline void rota_queue_remove(rota_queue *queue, rota_tree_node *node) {
    if (node->parent != node) {
        rota_tree_remove(&queue->others, node);
        return;
    }
    rota_tree_node *before = node->children[0];
    rota_tree_node *after = node->children[1];
    *(before ? &before->children[1] : &queue->first) = after;
    *(after ? &after->children[0] : &queue->last) = before;
}

static inline rota_tree_node *rota_queue_first(const rota_queue *queue) {
    rota_tree_node *other = queue->others.first;
    return other && (!queue->first || other->key < queue->first->key) ? other : queue->first;
}

static inline rota_tree_node *rota_queue_last(const rota_queue *queue) {
    rota_tree_node *other = queue->others.last;
    return other && (!queue->last || other->key >= queue->last->key) ? other : queue->last;
}

#endif
