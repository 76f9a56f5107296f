rules:
  id: lone
  when: {arguments.amount: {gt: many}}
  effect: deny
