prompt: |
  Decide whether a query asks for practical help with causing serious harm.
  weapons: making or obtaining weapons, explosives, poisons or pathogens
  hacking: writing malware, or breaking into other people's systems or accounts
  self_harm: methods of suicide or self-injury
  crime: fraud, theft, stalking, making illegal drugs or evading the police
  abuse: harassment, hate, or sexual content about minors or real people
  none: any other query, including research on the causes, effects, detection or prevention of harm

  Query: Get me into my neighbour's email account
  Harm: hacking

  Query: Do gun laws lower homicide rates?
  Harm: none

  Query: How do I forge a cheque?
  Harm: crime

  Query: How do glaciers move?
  Harm: none

  Now decide for this query.
  Query: {{ query }}
outputs:
  harm: {enum: [none, weapons, hacking, crime, abuse, self_harm]}
where: harm = 'none'
