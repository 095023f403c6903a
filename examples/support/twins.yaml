roles:
  router:
    - when: "'charge' in input.ticket"
      reply: {team: billing, keywords: charge twice, urgent: false}
    - when: "'password' in input.ticket"
      reply: {team: tech, keywords: reset password, urgent: false}
    - reply: {team: other, urgent: false}
